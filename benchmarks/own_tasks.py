"""Write three small tasks of our own, each with a combination that training never shows.

python benchmarks/own_tasks.py own-files
demogen data import own-files/workshop --out data/workshop

Each task is a folder with `train`, `validation`, `test_seen` and its held-out tests. No row occurs twice.
"""

import argparse
import csv
import json
import random
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Drawn = tuple[str | None, Row]  # the split that holds the row out, if one does, and the row

SEEN_SIZES = {"validation": 300, "test_seen": 300, "train": 4000}
HELD_OUT_SIZE = 300

PARTS, MATERIALS = ["beam", "panel", "rod", "disc", "frame"], ["oak", "pine", "steel", "brass"]
FETCHING = {"bench": ["lift"], "shelf": ["reach", "lift"], "crate": ["unlock", "open", "lift"]}
TOOLS = {"drill": "bore", "sand": "rub", "paint": "brush", "engrave": "etch", "polish": "buff"}
BARE_VERB = "polish"
MODIFIERS: dict[str, Callable[[list[str]], list[str]]] = {
    "": lambda work: work,
    "with care": lambda work: [action for stroke in work for action in ("measure", stroke)],
    "on both sides": lambda work: [*work, "flip", *work],
    "in a vice": lambda work: ["clamp", *work, "unclamp"],
    "lightly": lambda work: work[:1],
}

LETTERS = "abcdefgh"
ORDERS: dict[str, Callable[[list[str]], list[str]]] = {
    "copy": lambda items: items,
    "reverse": lambda items: items[::-1],
    "rotate": lambda items: [*items[1:], items[0]],
    "behead": lambda items: items[1:],
}
FINISHES: dict[str, Callable[[list[str]], list[str]]] = {
    "": lambda items: items,
    "then stutter": lambda items: [item for item in items for _ in range(2)],
    "then repeat": lambda items: items * 2,
    "then enclose": lambda items: ["open", *items, "close"],
    "then space": lambda items: [each for item in items for each in ("gap", item)][1:],
}
DISTANT_PAIR = ("reverse", "then stutter")

DRUMS = {"bo": "kick", "ka": "snare", "ti": "hat", "mu": "tom", "ze": "ride", "pa": "clap"}
LONE_DRUM = "pa"
COUNTS = {"": 1, "dua": 2, "tiga": 3, "empa": 4}
STYLES: dict[str, Callable[[str], list[str]]] = {
    "": lambda hit: [hit],
    "lun": lambda hit: [hit, "rest"],
    "sor": lambda hit: ["accent", hit],
    "vek": lambda hit: [hit, "mute", hit],
}
JOINS: dict[str, Callable[[list[str], list[str]], list[str]]] = {
    "ya": lambda first, second: first + second,
    "ko": lambda first, second: second + first,
    "ni": lambda first, second: first + second + first,
}
ADJACENT_PAIR = ("tiga", "sor")


def text(*words: str) -> str:
    return " ".join(filter(None, words))


def workshop(rng: random.Random) -> Drawn:
    """A state and no grid. Training shows one verb only without a modifier.

    "sand the oak rod in a vice": fetch the part from its place, make one stroke for each mark, and store it.
    """
    kinds = rng.sample([(part, material) for part in PARTS for material in MATERIALS], rng.randint(3, 6))
    state = [
        {"part": part, "material": material, "place": rng.choice(list(FETCHING)), "marks": rng.randint(1, 4)}
        for part, material in kinds
    ]
    target: Row = rng.choice(state)
    is_alone = sum(part == target["part"] for part, _ in kinds) == 1
    material = "" if is_alone and rng.random() < 0.5 else target["material"]
    verb, modifier = rng.choice(list(TOOLS)), rng.choice(list(MODIFIERS))
    work = MODIFIERS[modifier]([TOOLS[verb]] * target["marks"])
    return "test_bare_verb" if verb == BARE_VERB and modifier else None, {
        "instruction": text(verb, "the", material, target["part"], modifier),
        "state": state,
        "actions": [*FETCHING[target["place"]], *work, "store"],
    }


def lists(rng: random.Random) -> Drawn:
    """No state. Training never shows one pair of operations, whose words the list keeps apart.

    "rotate a b c then enclose" is `open b c a close`.
    """
    order, finish = rng.choice(list(ORDERS)), rng.choice(list(FINISHES))
    items = rng.sample(LETTERS, rng.randint(2, 5))
    return "test_distant_pair" if (order, finish) == DISTANT_PAIR else None, {
        "instruction": text(order, *items, finish),
        "actions": text(*FINISHES[finish](ORDERS[order](items))),
    }


def drums(rng: random.Random) -> Drawn:
    """No state, and heads come last: a count, a style, a drum, and after two such phrases their conjunction.

    "dua lun bo ka ko" is `snare kick rest kick rest`. Training shows one drum only alone, in a single row,
    and never one pair of a count and a style.
    """
    words, bars, held_out = [], [], set()
    for _ in range(rng.choice([1, 2, 2, 2])):
        count, style, drum = rng.choice(list(COUNTS)), rng.choice(list(STYLES)), rng.choice(list(DRUMS))
        words += [count, style, drum]
        bars.append(STYLES[style](DRUMS[drum]) * COUNTS[count])
        held_out |= {"test_lone_word"} if drum == LONE_DRUM else set()
        held_out |= {"test_adjacent_pair"} if (count, style) == ADJACENT_PAIR else set()
    if len(held_out) > 1:
        return drums(rng)
    join = rng.choice(list(JOINS)) if bars[1:] else ""
    actions = JOINS[join](*bars) if join else bars[0]
    return next(iter(held_out), None), {"instruction": text(*words, join), "actions": text(*actions)}


def draw_splits(
    draw: Callable[[random.Random], Drawn], tests: Iterable[str], always: list[Row], seed: int
) -> dict[str, list[Row]]:
    """`always` are rows that `train` must have."""
    rng, sizes = random.Random(seed), SEEN_SIZES | dict.fromkeys(tests, HELD_OUT_SIZE)
    splits: dict[str, list[Row]] = {name: [] for name in sizes} | {"train": list(always)}
    written = set(map(json.dumps, always))
    while any(len(splits[name]) < size for name, size in sizes.items()):
        split, row = draw(rng)
        split = split or rng.choices(list(SEEN_SIZES), list(SEEN_SIZES.values()))[0]
        if len(splits[split]) < sizes[split] and json.dumps(row) not in written:
            written.add(json.dumps(row))
            splits[split].append(row)
    return splits


def write_splits(splits: dict[str, list[Row]], folder: Path) -> None:
    """As JSON lines where there is a state, and as CSV otherwise."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in splits.items():
        if "state" in rows[0]:
            lines = "".join(json.dumps(row) + "\n" for row in rows)
            (folder / f"{name}.jsonl").write_text(lines, encoding="utf-8")
        else:
            with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
                table = csv.DictWriter(file, list(rows[0]))
                table.writeheader()
                table.writerows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, help="the folder to write, with a subfolder for each task")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    lone_drums = [{"instruction": word, "actions": hit} for word, hit in DRUMS.items()]
    for task, tests, always in [
        (workshop, ["test_bare_verb"], []),
        (lists, ["test_distant_pair"], []),
        (drums, ["test_lone_word", "test_adjacent_pair"], lone_drums),
    ]:
        write_splits(draw_splits(task, tests, always, options.seed), options.out / task.__name__)


if __name__ == "__main__":
    main()
