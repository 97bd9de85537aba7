"""The three parts of the pipeline, and what they hand each other: text and states, never ids.

    query -> solve -> propose -> compose -> vote -> edit -> record

An answer is always a list of `actions`. Its `text` is those joined by the data's separator.
"""

import json
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from safetensors.torch import load_model, save_model
from torch import nn

from .records import InputError, Record

STATE_FILE = "state.json"
DRAFT_WEIGHT = 1.5  # of a draft whose probability is 1. It outvotes a few unsure squares, and no sure one.


class Query(dict[str, Any]):
    """An `instruction` as it was written, and its `state` or `image` if the task has one. Never its answer.

    Attributes:
        seed: With the query's content, it decides any random choice. The batch must decide none.
        written: The user's own instruction, before any taught phrase was replaced. None if a part asks.
        memo: Where a part may keep its reading of the state, which `asking` passes on.
    """

    def __init__(self, fields: Mapping[str, Any], seed: int = 0, written: str | None = None) -> None:
        super().__init__(fields)
        self.seed, self.written = seed, written
        self.memo: dict[Any, Any] = {}

    def asking(self, instruction: str) -> "Query":
        """Another instruction in the same state."""
        other = Query({**self, "instruction": instruction}, self.seed)
        other.memo = self.memo
        return other


@dataclass
class Draft:
    """A solver's own answer.

    Attributes:
        finished: False if decoding gave up.
        familiar: Whether training prepared the solver for the query. None if no part can tell.
        doubted: The query is familiar, but this draft should face a vote all the same.
        referent: The entity that the instruction was taken to mean, and `certainty` the probability of that.
        warnings: Each halves the answer's confidence.
        refusal: Why the query has no single answer, if that is known.
    """

    actions: list[str]
    probability: float = 1.0
    finished: bool = True
    familiar: bool | None = None
    doubted: bool = False
    referent: Record | None = None
    certainty: float = 1.0
    warnings: list[str] = field(default_factory=list)
    refusal: str | None = None

    @property
    def is_trusted(self) -> bool:
        return bool(self.familiar) and not self.doubted


class Vote(NamedTuple):
    """A composer's answer. Its `evidence`, such as {"derivation": ...}, becomes fields of the record."""

    actions: list[str]
    weight: float = 2 * DRAFT_WEIGHT
    evidence: Record | None = None
    finished: bool = True


class Part:
    """What solvers, proposers and composers share. One class may be both a proposer and a composer.

    A part is built with no arguments, and then either fitted or loaded.

    Attributes:
        trained_by: `module:function` that does `fit`'s work, for a part whose training code must not ship
            with a saved model. It is called with the part and the workshop.
        reads: The groups of a run's settings that its training depends on, such as "bootstrap".
        models: Those of the bundle's `bootstrap`, `generator` and `icl` that it works with.
        priors: What it assumes beyond the paper's method. Every result lists these.
    """

    trained_by: ClassVar[str | None] = None
    reads: ClassVar[tuple[str, ...]] = ()
    models: ClassVar[tuple[str, ...]] = ()
    priors: Sequence[str] = ()

    def fit(self, workshop: Any) -> None:
        """Learn from `workshop.train`, a list of rows. `demogen.train.workshop` has what else is on offer."""
        if self.trained_by is not None:
            pkgutil.resolve_name(self.trained_by)(self, workshop)

    def finish(self, workshop: Any) -> None:
        """After the vote is weighed, a part that was fitted on `workshop.trial` takes in the other rows."""

    def save(self, folder: Path) -> None:
        """Write the public attributes as JSON, and those that are PyTorch modules as safetensors."""
        public = {name: value for name, value in self._own.items() if not name.startswith("_")}
        for name, module in self._modules_in(public).items():
            save_model(module, str(folder / f"{name}.safetensors"))
            del public[name]
        try:
            (folder / STATE_FILE).write_text(json.dumps(public, ensure_ascii=False), encoding="utf-8")
        except TypeError as error:
            raise InputError(
                f"{type(self).__name__} cannot be saved as JSON: {error}; give it its own `save` and `load`"
            ) from None

    def load(self, folder: Path) -> None:
        """Read what `save` wrote. `__init__` must have built any modules."""
        vars(self).update(json.loads((folder / STATE_FILE).read_bytes()))
        for name, module in self._modules_in(self._own).items():
            if not name.startswith("_"):
                load_model(module.eval(), folder / f"{name}.safetensors")

    def attach(self, bundle: Any) -> None:
        """Called once the bundle has all its parts, for one that needs `bundle.solver` or `bundle.parts`."""

    def modules(self) -> list[nn.Module]:
        """Those that move with the bundle to another device."""
        return list(self._modules_in(self._own).values())

    def review(self, queries: Sequence[Query], drafts: Sequence[Draft]) -> None:
        """Add to the drafts of a user's queries what this part knows: familiarity, warnings or a refusal."""

    def held_rows(self) -> int:
        """How many training rows can be read off its files. A public push then needs the user's consent."""
        return 0

    @property
    def _own(self) -> dict[str, Any]:
        """Its attributes, but for the bundle and the other parts, which `attach` gives it again."""
        return {
            n: one
            for n, one in vars(self).items()
            if not (isinstance(one, Part) or hasattr(one, "answering"))
        }

    @staticmethod
    def _modules_in(values: Mapping[str, Any]) -> dict[str, nn.Module]:
        return {name: value for name, value in values.items() if isinstance(value, nn.Module)}


class Solver(Part, ABC):
    """Answers a query with no supports.

    Attributes:
        words: All that it can read, in lower case. None if a new word is ordinary input.
    """

    words: Collection[str] | None = None

    @abstractmethod
    def solve(self, queries: Sequence[Query]) -> list[Draft]:
        """One draft for each query."""

    def alternatives(self, queries: Sequence[Query], count: int) -> list[list[Draft]]:
        """Up to `count` distinct drafts for each query, the likeliest first."""
        return [[draft] for draft in self.solve(queries)]

    def check(self, query: Query) -> None:
        """Raise `InputError` for a query that `solve` cannot read."""

    def continued(self, query: Query, start: list[str]) -> list[str]:
        """The answer that begins with `start`, which a taught rule rewrote. By default it ends there."""
        return start


class Proposer(Part, ABC):
    """Finds a query's demonstrations."""

    @abstractmethod
    def propose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], solver: Solver
    ) -> list[list[Record]]:
        """Each query's supports, best first.

        A support has an `instruction`, `actions` and a `score`. It has a `state` if that is not the query's,
        and a `confidence` if a model wrote its answer.
        """

    def sample(self, count: int, seed: int) -> list[Record]:
        """New pairs, each an `instruction` and `actions`, for the solver to train on. Most give none."""
        return []


class Composer(Part, ABC):
    """Answers a query from its supports.

    Attributes:
        label: What a record's `answered_by` says when this composer's answer wins.
        draft_weight: The draft's say beside it. It is 0 for a composer that has itself judged the draft.
        always: False if a trusted draft has no need of it.
    """

    label: str = "icl"
    draft_weight: float = DRAFT_WEIGHT
    always: bool = True

    @abstractmethod
    def compose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], supports: Sequence[Sequence[Record]]
    ) -> list[list[Vote]]:
        """Each query's votes. With none, the draft stands."""

    def room(self, query: Query, draft: Draft, supports: Sequence[Record]) -> int:
        """How many of the supports, from the first, it can read."""
        return len(supports)


def solved_support(query: Query, answer: Draft, score: float) -> Record:
    """A support that a solver has answered."""
    support = {"instruction": query["instruction"], "actions": answer.actions, "score": score}
    return support | {"confidence": round(answer.probability, 4)}
