"""The benchmarks whose rules are known, by name."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.grid import Rule, State, Thing
from demogen.datasets_scripts.worlds.gscan import language as gscan
from demogen.datasets_scripts.worlds.gscan import splits as gscan_splits
from demogen.datasets_scripts.worlds.gsrr import language as gsrr
from demogen.datasets_scripts.worlds.gsrr import splits as gsrr_splits
from demogen.datasets_scripts.worlds.reascan import language as reascan
from demogen.datasets_scripts.worlds.reascan import splits as reascan_splits
from modeling_demogen.records import InputError, Record

ORIGINAL_INSTRUCTION = "original_instruction"  # the column in which paraphrased data keeps the world's words


@dataclass(frozen=True)
class World:
    """A benchmark's rules. A *command* is whatever its `parse` makes of an instruction."""

    name: str
    title: str
    licence: str
    credit: str
    departures: Sequence[str]  # of our generator from the original
    split_summaries: Mapping[str, str]
    rules: Mapping[str, Rule]
    words: frozenset[str]
    parse: Callable[[str], Any]
    referent: Callable[[Any, State], Thing | None]
    # Each way to give the command's descriptions an object, the target first.
    assignments: Callable[[Any, State], list[tuple[Thing, ...]]]
    # (seed, fraction, the only split wanted or None) -> (split, rows). With a few-shot split, also `k_shot`.
    generate: Callable[..., Iterator[tuple[str, pa.Table]]]
    instructions: Sequence[str] = ()  # all of them, where they are few enough to list
    unseen_episodes: str | None = (
        None  # the split that shares no instruction, actions and target cell with train
    )
    # A split whose commands combine words as train's never do, and what a command combines.
    unseen_combinations: tuple[str, Callable[[Any], Hashable | None]] | None = None
    splits_overlap: bool = False  # an example that meets several rules is kept
    has_ambiguous: bool = False  # in the published data, a copy of the target sometimes fits the command too

    def accepts(self, instruction: str) -> bool:
        try:
            self.parse(instruction)
        except InputError:
            return False
        return True

    def act(self, command: Any, state: State, target: Thing) -> list[str]:
        return grid.act(command, state, target)

    def solve(self, instruction: str, state: State) -> list[str] | None:
        """The right actions, or None if the instruction is outside the grammar or has no single referent."""
        if not self.accepts(instruction):
            return None
        command = self.parse(instruction)
        target = self.referent(command, state)
        return None if target is None else self.act(command, state, target)


WORLDS = {
    "gscan": World(
        name="gscan",
        title="gSCAN",
        licence="mit",
        credit=(
            "gSCAN is by Laura Ruis, Jacob Andreas, Marco Baroni, Diane Bouchacourt and Brenden M. Lake: "
            '"A Benchmark for Systematic Generalization in Grounded Language Understanding", NeurIPS 2020. '
            "Their generator is under the MIT licence, and so are these examples."
        ),
        departures=(),
        split_summaries=gscan.SPLIT_SUMMARIES,
        rules=gscan.RULES,
        words=frozenset(word for command in gscan.COMMANDS for word in command.text.split()),
        parse=gscan.parse,
        referent=gscan.referent,
        assignments=gscan.assignments,
        generate=gscan_splits.generate,
        instructions=tuple(command.text for command in gscan.COMMANDS),
        unseen_episodes="test_a",
    ),
    "gsrr": World(
        name="gsrr",
        title="GSRR",
        licence="apache-2.0",
        credit=(
            "GSRR, gSCAN's spatial relation splits, is by Linlu Qiu, Hexiang Hu, Bowen Zhang, Peter Shaw and "
            'Fei Sha: "Systematic Generalization on gSCAN: What is Nearly Solved and What is Next?", '
            "EMNLP 2021. Their generator is under the Apache License 2.0, and so are these examples. "
            "It builds on gSCAN, by Laura Ruis, Jacob Andreas, Marco Baroni, Diane Bouchacourt and "
            "Brenden M. Lake (MIT licence)."
        ),
        departures=gsrr_splits.DEPARTURES,
        split_summaries=gsrr.SPLIT_SUMMARIES,
        rules=gsrr.RULES,
        words=gsrr.WORDS,
        parse=gsrr.parse,
        referent=gsrr.referent,
        assignments=gsrr.assignments,
        generate=gsrr_splits.generate,
        unseen_episodes="test_i",
        has_ambiguous=True,
    ),
    "reascan": World(
        name="reascan",
        title="ReaSCAN",
        licence="cc-by-4.0",
        credit=(
            "ReaSCAN is by Zhengxuan Wu, Elisa Kreiss, Desmond C. Ong and Christopher Potts: "
            '"ReaSCAN: Compositional Reasoning in Language Grounding", NeurIPS 2021 Datasets and Benchmarks '
            "Track. It is under the Creative Commons Attribution 4.0 International licence "
            "(https://creativecommons.org/licenses/by/4.0/), and so are these examples."
        ),
        departures=reascan_splits.DEPARTURES,
        split_summaries=reascan.SPLIT_SUMMARIES,
        rules=reascan.RULES,
        words=reascan.WORDS,
        parse=reascan.parse,
        referent=reascan.referent,
        assignments=reascan.assignments,
        generate=reascan_splits.generate,
        unseen_combinations=("test_b1", reascan.combination),
        splits_overlap=True,
    ),
}


def find_world(name: str) -> World:
    if name.lower() not in WORLDS:
        raise InputError(f"there is no benchmark called {name!r}; choose from {', '.join(WORLDS)}")
    return WORLDS[name.lower()]


def wording(row: Record) -> str:
    """A stored row's instruction in its world's own grammar."""
    return row.get(ORIGINAL_INSTRUCTION) or row["instruction"]


def origin(about: Mapping[str, Any]) -> Mapping[str, Any]:
    """The provenance of the first data set behind one that was paraphrased or rendered from another."""
    return origin(about["original"]) if isinstance(about.get("original"), Mapping) else about
