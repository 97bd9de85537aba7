"""Auditing a data set: its labels against the world's rules, and its test splits against `train`."""

from array import array
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from demogen.datasets_scripts.storage import StoredDataset, locate, read_manifest
from demogen.datasets_scripts.storage.card import has_other_splits, is_from_original
from demogen.datasets_scripts.storage.repeats import contradictions
from demogen.datasets_scripts.storage.states import short_hash, states_and_hashes
from demogen.datasets_scripts.worlds import ORIGINAL_INSTRUCTION, World, find_world, grid, origin, wording
from demogen.datasets_scripts.worlds.gsrr.language import are_copies
from modeling_demogen.records import InputError, Record, fold

_AGREEMENTS = {
    "actions_agree": "have other actions than the oracle's",
    "referent_agrees": "do not refer to their target alone",
    "rule_agrees": "break the split rules",
}
_UNJUDGED = "outside_grammar"
CHANCE_OVERLAP = 0.05


@dataclass
class _Tally:
    """One split's counts, with a 64-bit hash for each example's query and for its episode."""

    counts: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    lengths: Counter[int] = field(default_factory=Counter)
    rules_met: Counter[str] = field(default_factory=Counter)
    combinations: Counter[Hashable] = field(default_factory=Counter)
    first_fault: dict[str, int] = field(default_factory=dict)
    queries: array = field(default_factory=lambda: array("Q"))
    episodes: array = field(default_factory=lambda: array("Q"))


def check_dataset(source: str | Path) -> dict[str, Any]:
    """Counts for every split, and a sentence for each problem. `data check --help` defines the counts."""
    dataset = read_manifest(locate(source), source)
    world = _world_of(dataset)
    # Edited files are audited as they are: someone who edits them wants to see the effect.
    problems = [f"{name} has changed since the data set was made" for name in dataset.changed_files()]
    tallies: dict[str, _Tally] = {}
    with tqdm(total=sum(dataset.sizes.values()), desc="checking", unit=" examples", disable=None) as progress:
        try:
            for split in sorted(dataset.sizes, key=lambda split: split != "train"):
                tallies[split] = _tally(dataset, split, world, tallies.get("train", _Tally()), progress)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise InputError(f"{source}: damaged: {problems[0] if problems else error}") from None

    splits, notes = {}, list[str]()
    has_states = "state" in dataset.schema.names and pa.types.is_struct(
        dataset.schema.field("state").type.value_type
    )
    for split, tally in tallies.items():
        counts = {"examples": tally.lengths.total()}
        if counts["examples"] != dataset.sizes[split]:
            problems.append(
                f"{split}: {counts['examples']} examples, but it was made with {dataset.sizes[split]}"
            )
        for name, fault in _AGREEMENTS.items() if world else ():
            counts[name] = tally.counts[name]
            if wrong := tally.faults[name]:
                problems.append(f"{split}: {wrong} {fault}, first in row {tally.first_fault[name]}")
        if world and world.has_ambiguous:
            counts["ambiguous"] = tally.counts["ambiguous"]
        if any(each.counts[_UNJUDGED] for each in tallies.values()):
            counts[_UNJUDGED] = tally.counts[_UNJUDGED]
        if split != "train" and "train" in tallies:
            counts |= _against_train(split, tally, tallies["train"], world)
            leaks = list(_leaks(split, counts, world, tally, tallies["train"]))
            # Where a query is only what people wrote, a fair sample repeats train as train repeats itself.
            repeats = np.unique(tallies["train"].queries, return_counts=True)[1]
            chance = CHANCE_OVERLAP + repeats[repeats > 1].sum() / repeats.sum()
            is_chance = not has_states and counts["train_overlap"] <= chance * counts["examples"]
            (notes if is_chance else problems).extend(leaks)
        splits[split] = counts | {
            "min_actions": min(tally.lengths, default=0),
            "max_actions": max(tally.lengths, default=0),
            "total_actions": sum(length * count for length, count in tally.lengths.items()),
        }
    if not problems:
        problems += filter(None, [contradictions(dataset)])
    return {
        "name": dataset.name,
        "world": dataset.world,
        "content_hash": dataset.content_hash,
        "splits": splits,
        "problems": problems,
        "notes": notes,
    }


def _world_of(dataset: StoredDataset) -> World | None:
    """The data set's rules, which allow `train` as many few-shot examples as it was built with."""
    if not dataset.world:
        return None
    world = find_world(dataset.world)
    if has_other_splits(world, dataset.about, dataset.sizes):
        return replace(world, rules={}, unseen_combinations=None)
    k_shot = origin(dataset.about).get("k_shot")
    if is_from_original(dataset.about):  # the generator's setting is not in its file
        k_shot = dataset.sizes.get("train", 0)
    if k_shot is None:
        return world
    rules = {
        split: rule._replace(shots=k_shot) if rule.shots else rule for split, rule in world.rules.items()
    }
    return replace(world, rules=rules)


def _against_train(split: str, tally: _Tally, train: _Tally, world: World | None) -> dict[str, int]:
    counts = {"train_overlap": int(np.isin(tally.queries, train.queries).sum())}
    if world and split in world.rules:
        counts["rule_matches_in_train"] = train.rules_met[split]
    if world and world.unseen_combinations and split == world.unseen_combinations[0]:
        matches = [train.combinations[each] for each in tally.combinations if each]
        counts["rule_matches_in_train"] = sum(matches)
    if world and split == world.unseen_episodes:
        counts["episodes_in_train"] = int(np.isin(tally.episodes, train.episodes).sum())
    return counts


def _leaks(
    split: str, counts: dict[str, int], world: World | None, tally: _Tally, train: _Tally
) -> Iterator[str]:
    # Scenes with few objects recur by chance. The benchmark lets dev repeat them, and a few-shot example too.
    has_shots = world and split in world.rules and world.rules[split].shots
    if counts["train_overlap"] and split != "dev" and not has_shots:
        row = int(np.isin(tally.queries, train.queries).argmax())
        yield (
            f"{split}: {counts['train_overlap']} have the state and instruction of a training example, first "
            f"row {row + 1}, as row {train.queries.index(tally.queries[row]) + 1} of train; they flatter the "
            "score, so take them out of one of the two unless you compare with published figures"
        )
    if counts.get("episodes_in_train"):
        yield f"{split}: {counts['episodes_in_train']} repeat a training instruction, actions and target"


def _tally(dataset: StoredDataset, split: str, world: World | None, train: _Tally, progress: tqdm) -> _Tally:
    tally = _Tally()
    wanted = ["instruction", "state", "actions", *(["target", ORIGINAL_INSTRUCTION] if world else [])]
    columns = [name for name in wanted if name in dataset.schema.names]
    number, is_original = 0, is_from_original(dataset.about)
    for table in dataset.tables(split, columns):
        rows = table.drop_columns(["state"] if "state" in columns else []).to_pylist()
        for row, (state, state_hash) in zip(rows, states_and_hashes(table), strict=True):
            number += 1
            tally.lengths[len(row["actions"])] += 1
            # By the world's own words, since a training example is no less a leak for being reworded.
            tally.queries.append(short_hash((fold(wording(row)), state_hash)))
            if world is None:
                continue
            if world.unseen_episodes and split in ("train", world.unseen_episodes):
                tally.episodes.append(
                    short_hash((wording(row), "\n".join(row["actions"]), row.get("target")))
                )
            if is_original and not world.accepts(wording(row)):  # its generator takes other vocabularies
                tally.counts[_UNJUDGED] += 1
                continue
            found = _judge(world, split, row, state, tally, train)
            tally.counts.update(found)
            for name in _AGREEMENTS:
                if name not in found and not (name == "referent_agrees" and "ambiguous" in found):
                    tally.faults[name] += 1
                    tally.first_fault.setdefault(name, number)
        progress.update(len(table))
    return tally


def _judge(
    world: World, split: str, row: Record, state: list[Record], tally: _Tally, train: _Tally
) -> list[str]:
    """The counts to which an example adds."""
    try:
        command = world.parse(wording(row))
    except InputError:
        return []
    target = grid.object_at(state, row["target"]) if row.get("target") else world.referent(command, state)
    if target is None:
        return []
    assignments = world.assignments(command, state)
    own = [assignment for assignment in assignments if assignment[0] is target]
    is_sole = bool(own) and len(own) == len(assignments)
    is_ambiguous = (
        world.has_ambiguous
        and own
        and not is_sole
        and all(are_copies(each[0], target) for each in assignments)
    )

    # A row does not say which objects its other descriptions were meant for, so any assignment counts.
    met = [
        {name for name, rule in world.rules.items() if rule.holds(command, state[0], *assignment)}
        for assignment in own or [(target,)]
    ]
    tally.rules_met.update(set.intersection(*met))
    in_place = any(_is_in_place(world, split, rules, tally) for rules in met)
    if world.unseen_combinations:
        held_out, combine = world.unseen_combinations
        tally.combinations[combination := combine(command)] += 1
        if split == held_out:
            in_place = combination is not None and combination not in train.combinations
    holds = {
        "actions_agree": world.act(command, state, target) == row["actions"],
        "referent_agrees": is_sole,
        "rule_agrees": in_place,
        "ambiguous": is_ambiguous,
    }
    return [name for name, is_so in holds.items() if is_so]


def _is_in_place(world: World, split: str, met: set[str], tally: _Tally) -> bool:
    if split == "train":
        return all(0 < tally.rules_met[name] <= world.rules[name].shots for name in met)
    if split in world.rules:
        return split in met and (world.splits_overlap or len(met) == 1)
    return not met or split not in world.split_summaries  # nothing is known of a split that was added
