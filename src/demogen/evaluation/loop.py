"""The one evaluation loop: any answerer's predictions for the chosen rows, saved in parts and resumed."""

import json
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import torch
from accelerate.utils import gather_object

from demogen.datasets_scripts.runtime.files import atomic, read_json, write_json
from demogen.datasets_scripts.runtime.processes import (
    agreed,
    is_worker,
    main_first,
    owning,
    processes,
    progress,
    say,
)
from demogen.datasets_scripts.runtime.stamps import FORMAT_VERSION, STAMP, check_stamp
from demogen.datasets_scripts.runtime.workers import mapping, usable_cores
from demogen.datasets_scripts.storage import StoredDataset
from demogen.evaluation.results import UNSEEN, Outcome
from modeling_demogen.records import InputError, Record

_PARTS = "*-[0-9][0-9][0-9][0-9][0-9].jsonl"
_ANNOTATIONS = ("original_instruction", UNSEEN)  # kept beside a prediction, and shown to no model
_IN_EVERY_STAMP = {"data", "model", "limit", "seed"}
_ROWS_PROBED = 1024


class Answerer(Protocol):
    """A bundle, a baseline or a language model, as the loop sees it."""

    @property
    def columns(self) -> Sequence[str]:
        """Those that it may read. It is given no other."""

    @property
    def batch_size(self) -> int: ...

    @property
    def rows_in_part(self) -> int:
        """The unit of saving and resuming. Saved folders depend on it."""

    @property
    def rows_in_lot(self) -> int:
        """A part is cut into lots, and a lot is sorted by length and cut into batches."""

    @property
    def can_fork(self) -> bool:
        """Whether copies of this process may answer lots side by side."""

    def read(self, row: Record) -> tuple[int, Any]:
        """A row's length, and the query that `answer` takes. An `InputError` refuses the row."""

    def answer(self, queries: Sequence[Any]) -> list[Record]:
        """For each query, a record with at least `instruction`, `actions`, `finished` and `supports`."""

    def outcome(self, prediction: Record, row: Record) -> Outcome:
        """What to count about a finished prediction. This `row` has the labels."""


@dataclass(frozen=True)
class Sample:
    """The rows to score, by split, and the column that breaks their scores down."""

    data: StoredDataset
    numbers: dict[str, list[int]]
    by: str | None

    @classmethod
    def draw(
        cls, data: StoredDataset, splits: Sequence[str], limit: int | None, seed: int, by: str | None
    ) -> "Sample":
        names = data.schema.names
        if limit is not None and limit < 1:
            raise InputError(f"--limit is {limit}; it must be at least 1")
        for name in ("instruction", "actions", *[by] * (by is not None)):
            if name not in names:
                raise InputError(f"{data.folder}: no column {name!r}; it has {', '.join(names)}")
        if by is not None and pa.types.is_nested(data.schema.field(by).type):
            raise InputError(
                f"{data.folder}: --by needs a column of plain values, and {by!r} has nested ones"
            )
        splits = splits or [split for split in data.sizes if split != "train"]
        if not splits:
            raise InputError(f"{data.folder}: there is only a train split; score it with --splits train")
        return cls(data, {split: data.sample(split, limit, seed).tolist() for split in splits}, by)

    @property
    def size(self) -> int:
        return sum(map(len, self.numbers.values()))

    def rows(self, split: str, numbers: Sequence[int], columns: Sequence[str | None]) -> list[Record]:
        present = [name for name in self.data.schema.names if name in columns]
        return self.data.take(split, numbers, present).to_pylist()


@contextmanager
def keeping_predictions(path: Path | None, stamp: dict[str, Any]) -> Iterator[Path | None]:
    """Hold the folder, or refuse it if its predictions were made in another way."""
    if path is None:
        yield None
        return
    if path.is_file():
        raise InputError(f"{path}: this is a file, but --out names a folder")
    with owning(path):
        part, stamped = agreed(lambda: min(path.glob(_PARTS), default=None)), set[str]()
        if agreed((path / STAMP).exists):
            check_stamp(path, {})  # its format
            stamped = set(read_json(path / STAMP)["settings"])
        if (found := path / STAMP if stamped else part) and not stamped >= _IN_EVERY_STAMP:
            raise InputError(f"{found} is in the way of the predictions; choose another --out")
        # Until something is saved other settings may be tried, as after running out of memory.
        if part:
            check_stamp(path, stamp)
        with main_first() as is_main:
            if is_main and not part:
                write_json(path / STAMP, {"format_version": FORMAT_VERSION, "settings": stamp})
        yield path


def score(answerer: Answerer, sample: Sample, folder: Path | None) -> dict[str, list[Outcome]]:
    """Each split's outcomes, in row order. A row that the answerer refuses is a wrong answer."""
    outcomes: dict[str, list[Outcome]] = {split: [] for split in sample.numbers}
    parts = [
        (split, numbers, folder and folder / f"{split}-{index:05d}.jsonl")
        for split, chosen in sample.numbers.items()
        for index, numbers in enumerate(_cut(chosen, answerer.rows_in_part))
    ]
    saved = agreed(lambda: {path for *_, path in parts if path and path.exists()})
    cores = usable_cores() if answerer.can_fork else 1
    size = answerer.rows_in_lot if cores > 1 else answerer.rows_in_part
    jobs = [
        (split, lot) for split, numbers, path in parts if path not in saved for lot in _cut(numbers, size)
    ]
    with (
        progress("evaluation", total=sample.size, unit="query") as bar,
        mapping(
            lambda job: _predict(answerer, sample, *job, None if is_worker() else bar), jobs, cores
        ) as done,
    ):
        scored = 0
        for split, numbers, path in parts:
            if path and path in saved:
                found = _read_part(path, answerer, sample, split, numbers)
            else:
                predictions = [record for _ in _cut(numbers, size) for record in next(done)]
                found = _outcomes(answerer, sample, split, numbers, predictions)
                if path and processes().is_main_process:
                    _write_part(path, predictions, found)
            outcomes[split] += found
            scored += len(numbers)
            bar.update(scored - bar.n)
    _report_refusals(answerer, sample, outcomes)
    return outcomes


def _cut(numbers: Sequence[int], size: int) -> list[Sequence[int]]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def describe_environment(*libraries: str) -> dict[str, Any]:
    return {
        "versions": {name: version(name) for name in ("demogen", "torch", "transformers", *libraries)},
        "machine": {
            "python": platform.python_version(),
            "device": processes().device.type,
            "processes": processes().num_processes,
            "cores": usable_cores(),
            "threads": torch.get_num_threads(),
        },
    }


def _predict(
    answerer: Answerer, sample: Sample, split: str, numbers: Sequence[int], bar: Any = None
) -> list[Record]:
    """Queries of like length share a batch, and processes take whole batches in turn.

    So no row counts twice, and no batch depends on the number of processes.
    """
    state, size = processes(), answerer.batch_size
    rows = sample.rows(split, numbers, [*answerer.columns, "state", "actions", *_ANNOTATIONS])
    lengths, queries, found = {}, {}, {}
    for place, row in enumerate(rows):
        try:
            lengths[place], queries[place] = answerer.read(_only(row, answerer.columns))
        except InputError as error:
            refusal = {"actions": [], "supports": [], "finished": False, "error": str(error)}
            found[place] = _only(row, ("id", "instruction")) | refusal
    batches = [
        batch
        for lot in _cut(range(len(rows)), answerer.rows_in_lot)
        for batch in _cut(sorted(filter(queries.__contains__, lot), key=lengths.__getitem__), size)
    ]
    mine = list[tuple[int, Record]]()
    for first in range(0, len(batches), state.num_processes):
        in_turn = batches[first : first + state.num_processes]
        for places in in_turn[state.process_index :][:1]:
            mine += zip(places, answerer.answer([queries[place] for place in places]), strict=True)
        if bar is not None:
            bar.update(sum(map(len, in_turn)))
    found.update(gather_object(mine))
    return [
        {"row": number, **found[place], "state": row.get("state"), "gold_actions": row["actions"]}
        | _only(row, _ANNOTATIONS)
        for place, (number, row) in enumerate(zip(numbers, rows, strict=True))
    ]


def is_correct(prediction: Record, gold_actions: list[str]) -> bool:
    return prediction["finished"] and prediction["actions"] == gold_actions


def _only(row: Record, columns: Sequence[str]) -> Record:
    return {name: row[name] for name in columns if name in row}


def _outcomes(
    answerer: Answerer, sample: Sample, split: str, numbers: Sequence[int], predictions: Sequence[Record]
) -> list[Outcome]:
    """Raises `ValueError` if these are not the predictions of these rows."""
    rows = sample.rows(split, numbers, ["instruction", "actions", "accepted", "target", UNSEEN, sample.by])
    outcomes = []
    for number, row, found in zip(numbers, rows, predictions, strict=True):
        if (found["row"], found["instruction"], found["gold_actions"]) != (
            number,
            row["instruction"],
            row["actions"],
        ):
            raise ValueError(f"the prediction for row {number + 1} is another row's")
        outcome: Outcome = {"correct": is_correct(found, row["actions"])}
        outcome |= answerer.outcome(found, row)
        if "error" in found:
            outcome |= {"refused": True, "error": found["error"]}
        if UNSEEN in row:
            outcome[UNSEEN] = bool(row[UNSEEN])
        if sample.by is not None:
            outcome["group"] = row[sample.by]
        outcomes.append(outcome)
    return outcomes


def _read_part(
    path: Path, answerer: Answerer, sample: Sample, split: str, numbers: Sequence[int]
) -> list[Outcome]:
    try:
        predictions = [json.loads(line) for line in path.read_bytes().splitlines()]
        return _outcomes(answerer, sample, split, numbers, predictions)
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{path}: damaged: it does not hold the {len(numbers)} predictions of its rows; "
            "delete it, and repeat this command"
        ) from None


def _write_part(path: Path, predictions: Sequence[Record], outcomes: Sequence[Outcome]) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as lines:
        for record, outcome in zip(predictions, outcomes, strict=True):
            print(json.dumps(record | {"correct": outcome["correct"]}, ensure_ascii=False), file=lines)


def _report_refusals(answerer: Answerer, sample: Sample, outcomes: Mapping[str, list[Outcome]]) -> None:
    notes = []
    for split, found in outcomes.items():
        rows = [
            (n, each["error"])
            for n, each in zip(sample.numbers[split], found, strict=True)
            if "error" in each
        ]
        if rows:
            notes.append(
                (len(rows), f"{sample.data.folder}, split {split}, row {rows[0][0] + 1}: {rows[0][1]}")
            )
    if sum(count for count, _ in notes) == sample.size and not _reads_any_row(answerer, sample):
        raise InputError(f"the model reads none of this data. {notes[0][1]}")
    for count, first in notes:
        say(f"warning: refused and counted as wrong: {count}. The first is {first}")


def _reads_any_row(answerer: Answerer, sample: Sample) -> bool:
    """It looks beyond the sample, so that the limit cannot decide whether a run stops."""
    for split in sample.data.sizes:
        for row in sample.rows(split, sample.data.sample(split, _ROWS_PROBED).tolist(), answerer.columns):
            try:
                answerer.read(row)
            except InputError:
                continue
            return True
    return False
