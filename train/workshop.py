"""What a part is given to train with. It holds `train` and `dev`, and no test split."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.storage.dataset import FOUND
from demogen.train.held_out import hard_rows
from demogen.train.loop import Curve, Stage
from demogen.train.settings import Runtime
from modeling_demogen.parts import Proposer
from modeling_demogen.records import Record

TRAINING_SPLITS = ("train", "dev")
FEW_ROWS = 2000
SOLVED = 0.99
_COLUMNS = ("instruction", "state", "image", "actions")


class Trial(NamedTuple):
    """`train` in two: the `hard` rows are the longest and some combinations, and `rest` lacks those."""

    rest: list[Record]
    hard: list[Record]


def is_solved_by(parts: Iterable[Any]) -> bool:
    """Whether one of them answers practically all held-out rows, so that the others need little training."""
    return any(getattr(part, "held_out_accuracy", 0) >= SOLVED for part in parts)


def training_splits(data: StoredDataset, splits: Sequence[str] = TRAINING_SPLITS) -> StoredDataset:
    """A view of `data` from which no other split can be read."""
    sizes = {split: data.sizes[split] for split in splits}
    return replace(data, sizes=sizes, files={split: data.files[split] for split in splits})


@dataclass
class Workshop:
    """The argument of a part's `fit` and `finish`.

    Attributes:
        data: For what is too large to read as the lists `train` and `dev`.
        settings: All of the run's.
        folder: The part's own, for checkpoints. A rerun of an interrupted run finds them there.
        run: Its `solver`, and any `part(name)`, are trained when they are first asked for. Its
            `proposed(rows)` gives rows' queries, drafts and supports.
        teachers: Gives the recipe's proposers that can `sample` pairs for the solver, trained.
        start: The same part of the bundle that the run goes on from, if there is one.
        curve: Where a part leaves its learning curve, for the results.
    """

    data: StoredDataset
    settings: Any
    folder: Path
    seed: int = 0
    runtime: Runtime = field(default_factory=Runtime)
    run: Any = None
    teachers: Callable[[], Sequence[Proposer]] = list
    start: Any = None
    curve: Curve = field(default_factory=list)

    def __post_init__(self) -> None:
        self.data = training_splits(self.data)

    @cached_property
    def train(self) -> list[Record]:
        return self._rows("train")

    @cached_property
    def dev(self) -> list[Record]:
        return self._rows("dev")

    @cached_property
    def trial(self) -> Trial:
        """The same for every part. The vote is weighed on `dev` and `trial.hard`, before any `finish`."""
        hard = hard_rows(self.train, self.seed)
        return Trial(
            [row for number, row in enumerate(self.train) if number not in hard],
            [self.train[number] for number in sorted(hard)],
        )

    @property
    def spare(self) -> list[Record]:
        """`dev`, for `finish` to train on, where the import took it from a small `train`. A user's stays."""
        is_ours = self.data.about.get(FOUND, {}).get("dev_from_train")
        return self.dev if is_ours and self.data.sizes["train"] < FEW_ROWS else []

    def stage(self, name: str) -> Stage:
        """For `demogen.train.loop.train`. Each name has its own checkpoint."""
        return Stage(name, self.folder, self.seed, self.runtime, checkpoint=f"{name}-checkpoint.safetensors")

    def _rows(self, split: str) -> list[Record]:
        return list(self.data.rows(split, columns=[n for n in _COLUMNS if n in self.data.schema.names]))
