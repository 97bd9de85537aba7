"""Rewording a benchmark's instructions (Appendix I). Rows keep their order and all their other columns."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
from tqdm import tqdm

from demogen.datasets_scripts.builder import build_dataset, check_settings, write_tables
from demogen.datasets_scripts.paraphrase.bank import bank_digest, bank_wordings
from demogen.datasets_scripts.paraphrase.draws import Draws
from demogen.datasets_scripts.paraphrase.models import Paraphraser, get_replies
from demogen.datasets_scripts.paraphrase.prompts import make_prompt, read_list
from demogen.datasets_scripts.paraphrase.templates import TEST_ONLY_EVERY, Wording, rejection, to_template
from demogen.datasets_scripts.runtime.files import write_json
from demogen.datasets_scripts.storage import SHARD_ROWS, StoredDataset, finish_dataset, open_dataset
from demogen.datasets_scripts.storage.output_folder import make_once
from demogen.datasets_scripts.worlds import ORIGINAL_INSTRUCTION, WORLDS, find_world
from modeling_demogen.records import DemoGenError, InputError, located

PREFIX = "nl-"
COUNTS = "paraphrase_counts.json"

_BANK = Paraphraser()


def paraphrase_dataset(
    source: str | Path, out: Path, *, paraphraser: Paraphraser = _BANK, seed: int = 0, overwrite: bool = False
) -> StoredDataset:
    """Reword `source` into `out`, unless that holds just this already. `seed` picks each row's wording."""
    check_settings(seed, 1)
    data, out = open_dataset(source), Path(out)
    if out.resolve() == data.folder.resolve():
        raise InputError(f"{out}: this is the data set to be paraphrased; choose another --out")
    if ORIGINAL_INSTRUCTION in data.schema.names or data.name.startswith(PREFIX):
        raise InputError(f"{source}: this is paraphrased already; give the data set that it was made from")
    if "supports" in data.schema.names:
        raise InputError(f"{source}: this is a support set; give the data set that it was made from")
    if data.world not in WORLDS:
        raise InputError(f"{source}: only the benchmarks can be paraphrased: {', '.join(WORLDS)}")
    about = {
        "source": "paraphrased",
        "original": data.about,
        "original_hash": data.content_hash,
        "seed": seed,
    }
    about |= _provenance(paraphraser, data.world)
    return make_once(
        out, about, lambda folder: _write(data, folder, out, about, paraphraser), overwrite=overwrite
    )


def build_paraphrased(
    name: str, out: Path, *, seed: int = 0, fraction: float = 1.0, overwrite: bool = False, k_shot: int = 1
) -> StoredDataset:
    """Build the benchmark behind a name such as nl-gscan, and reword it from the bank with the same seed."""
    world = find_world(name.lower().removeprefix(PREFIX)).name
    check_settings(seed, fraction)
    about = {"source": "generated", "benchmark": PREFIX + world, "seed": seed, "fraction": float(fraction)}
    about |= {"k_shot": k_shot, **_provenance(_BANK, world)}

    def write(folder: Path) -> None:
        # Inside the scratch folder, which is removed even after a kill.
        with TemporaryDirectory(dir=folder) as original:
            data = build_dataset(world, Path(original), seed=seed, fraction=fraction, k_shot=k_shot)
            _write(data, folder, Path(out), about, _BANK)

    return make_once(Path(out), about, write, overwrite=overwrite)


def _provenance(paraphraser: Paraphraser, world: str | None) -> dict[str, Any]:
    if paraphraser.model is None:
        return {
            "paraphraser": "the offline bank, which is model-written",
            "mode": "template",
            "bank": bank_digest(),
        }
    # As in the paper: the other two have too many instructions to ask about each.
    mode = paraphraser.mode or ("instruction" if world == "gscan" else "template")
    return {
        "paraphraser": "a language model",
        "mode": mode,
        **paraphraser.identity,
        "count": paraphraser.count,
    }


def _write(
    data: StoredDataset, folder: Path, out: Path, about: dict[str, Any], paraphraser: Paraphraser
) -> None:
    by_template = about["mode"] == "template"
    instructions = _instructions(data)
    sources = sorted({to_template(each)[0] for each in instructions} if by_template else instructions)
    counts = Counter({f"{about['mode']}s": len(sources), "accepted": 0})
    offered: list[Sequence[Wording]]
    if paraphraser.model is None:
        offered = [bank_wordings(each) for each in tqdm(sources, desc="expanding the bank", disable=None)]
    else:
        cache = paraphraser.cache or out / "replies"
        offered = list(_ask(sources, str(data.world), paraphraser, cache, counts))
    wordings = {source: _accept(source, each, counts) for source, each in zip(sources, offered, strict=True)}
    if not counts["accepted"]:
        summary = ", ".join(f"{name} {count}" for name, count in counts.items())
        raise DemoGenError(f"{paraphraser.model} wrote no usable paraphrase ({summary}); try another --model")

    draws = Draws(wordings, by_template=by_template, seed=about["seed"])
    shards = (
        (split, shard) for split in data.sizes for shard in _shards(draws.reword(split, data.tables(split)))
    )
    splits = write_tables(folder, shards, "paraphrasing")
    counts["unused_for_a_word_not_in_train"] = len(draws.withheld)
    # Not in the manifest, whose `about` has to be known before the work starts.
    write_json(out / COUNTS, {name: count for name, count in counts.items() if count})
    finish_dataset(folder, name=PREFIX + data.name, world=data.world, about=about, splits=splits)


def _instructions(data: StoredDataset) -> set[str]:
    """The distinct instructions. All must be in the grammar, so no other text ever reaches a prompt."""
    world, found = find_world(str(data.world)), set[str]()
    for split in data.sizes:
        for number, row in enumerate(data.rows(split, columns=["instruction"]), 1):
            if row["instruction"] not in found:
                with located(f"{data.folder}, split {split}, row {number}"):
                    world.parse(row["instruction"])
                found.add(row["instruction"])
    return found


def _ask(
    sources: Sequence[str], world: str, paraphraser: Paraphraser, cache: Path, counts: Counter[str]
) -> Iterator[list[Wording]]:
    prompts = [make_prompt(source, world, paraphraser.count) for source in sources]
    for reply in get_replies(prompts, paraphraser, cache):
        texts = [] if reply.refused else read_list(reply.text, cut_off=reply.cut_off)
        counts["replies_refused"] += reply.refused
        counts["replies_cut_off"] += reply.cut_off
        counts["replies_without_a_list"] += not (texts or reply.refused)
        # The pattern decides, so that a sentence held out for one object is held out for all.
        patterns = [to_template(text)[0] for text in texts]
        yield [
            Wording(text, pattern, test_only=zlib.crc32(pattern.encode()) % TEST_ONLY_EVERY == 0)
            for text, pattern in zip(texts, patterns, strict=True)
        ]


def _accept(source: str, offered: Sequence[Wording], counts: Counter[str]) -> list[Wording]:
    kept: dict[str, Wording] = {}
    for wording in offered:
        is_repeat = wording.text == source or wording.text in kept
        if reason := "repeated" if is_repeat else rejection(source, wording.text):
            counts[f"rejected_{reason}"] += 1
        else:
            kept[wording.text] = wording
    counts["accepted"] += len(kept)
    counts["left_without_a_paraphrase"] += not kept
    return list(kept.values())


def _shards(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        if sum(map(len, held)) >= SHARD_ROWS:
            yield pa.concat_tables(held)
            held = []
    if held:
        yield pa.concat_tables(held)
