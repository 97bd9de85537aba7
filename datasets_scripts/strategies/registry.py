"""Ways to find a query's supports: the interface, the registry, and the rules that hold for all of them."""

import importlib
import math
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from demogen.datasets_scripts.storage import StoredDataset
from modeling_demogen import BootstrapModel, DemoGenProcessor, GeneratorModel, InputError, SupportSettings
from modeling_demogen.configuration_demogen import RetrievalSettings
from modeling_demogen.records import Record, clean_instruction, list_entities, located
from modeling_demogen.registry import BUILT_IN, find_part, import_class, is_a
from modeling_demogen.registry import ENTRY_POINTS as PART_ENTRY_POINTS
from modeling_demogen.retrieval import Retriever
from modeling_demogen.schema import StateSchema

ENTRY_POINTS = "demogen.strategies"

_MOST_ASKED = 4096  # where refilling gives up on a strategy that never runs out of unusable supports
_SUPPORT_KEYS = {"instruction", "actions", "score"}


@dataclass(frozen=True)
class Resources:
    """What a strategy may draw on. In `folder` it may keep work, such as an index, for later calls.

    `retriever` is a bundle's own, which a retrieval strategy then uses instead of indexing `data`.
    `propose` stands for a run's own proposer.
    """

    data: StoredDataset
    processor: DemoGenProcessor
    generator: GeneratorModel | None
    bootstrap: BootstrapModel | None
    settings: SupportSettings
    seed: int
    retrieval: RetrievalSettings = field(default_factory=RetrievalSettings)
    folder: Path | None = None
    retriever: Retriever | None = None
    propose: Callable[[Sequence[Record]], list[list[Record]]] | None = None

    @classmethod
    def of(cls, bundle: Any, data: StoredDataset) -> "Resources":
        """A bundle's models and settings, with a data set to draw on."""
        models = bundle.processor, bundle.generator, bundle.bootstrap
        return cls(data, *models, bundle.support_settings, bundle.config.seed, retriever=bundle.retriever)


class Strategy(ABC):
    """Subclass this and register it. Call it through `find_supports`.

    Attributes:
        name: What it is registered as.
        oracle: It calls the world's rules, and its results are labelled so.
        other_states: Its supports carry their own states, which the in-context model must be shown.
        needs_generator, needs_bootstrap: The trained models that `resources` must hold.
        retriever: What a bundle must store to find the same supports without the data set.
    """

    name: ClassVar[str] = "unregistered"
    oracle: ClassVar[bool] = False
    other_states: ClassVar[bool] = False
    needs_generator: ClassVar[bool] = False
    needs_bootstrap: ClassVar[bool] = False
    retriever: Retriever | None = None

    def __init__(self, resources: Resources) -> None:
        for model, needed in (("generator", self.needs_generator), ("bootstrap", self.needs_bootstrap)):
            if needed and getattr(resources, model) is None:
                raise InputError(f"the strategy {self.name} needs a trained {model}, and was given none")
        if self.other_states and resources.processor.reads_pictures:
            raise InputError(
                f"the strategy {self.name} takes supports from other states, so it reads no pictures"
            )
        self.resources = resources

    @abstractmethod
    def __call__(self, queries: Sequence[Record], count: int) -> list[list[Record]]:
        """Up to `count` supports for each query, best first.

        A query has an `instruction` and a `state` or `image`, and nothing else. A support has an
        `instruction`, `actions`, a `score`, and a `state` if that is not the query's. A query's supports
        must depend on that query and `resources.seed`, and not on the other queries.
        """


_Class = TypeVar("_Class", bound=type[Strategy])
_registered: dict[str, type[Strategy]] = {}


def register_strategy(name: str) -> Callable[[_Class], _Class]:
    """A class decorator. The command line finds a package's strategy through its entry point."""

    def register(strategy: _Class) -> _Class:
        if not (isinstance(strategy, type) and issubclass(strategy, Strategy)):
            raise InputError(f"the strategy {name} must be a subclass of Strategy, not {strategy!r}")
        if not strategy.__module__.startswith(f"{__package__}."):
            _import_built_in()  # first, so that none of their names can be taken
        if _registered.setdefault(name, strategy) is not strategy:
            raise InputError(
                f"there is already a strategy called {name!r}, in {_registered[name].__module__}"
            )
        strategy.name = name
        return strategy

    return register


def strategy_names() -> list[str]:
    _import_built_in()
    return sorted({*_registered, *entry_points(group=ENTRY_POINTS).names})


def find_strategy(name: str) -> type[Strategy]:
    _import_built_in()
    if name not in _registered:
        # Only the package that is asked for is imported, so a broken one cannot stop the others.
        for point in entry_points(group=ENTRY_POINTS, name=name):
            try:
                loaded = point.load()
            except (ImportError, AttributeError) as error:
                raise InputError(f"cannot load the strategy {name} from {point.value}: {error}") from None
            register_strategy(name)(loaded)
    if name in _registered:
        return _registered[name]
    if ":" not in name and name not in BUILT_IN and not entry_points(group=PART_ENTRY_POINTS, name=name):
        raise InputError(f"there is no strategy called {name!r}; choose from {', '.join(strategy_names())}")
    found: Any = import_class(name, "strategy") if ":" in name else None
    if is_a(found, "strategy"):
        return register_strategy(name)(found)
    # Unless a proposer says otherwise, its supports may come with states of their own.
    other_states = getattr(find_part(name, "proposer"), "other_states", True)
    proposed = importlib.import_module(f"{__package__}.generated").Proposed
    return type("Proposed", (proposed,), {"name": name, "other_states": other_states})


def _import_built_in() -> None:
    for kind in ("generated", "oracle", "retrieved"):
        importlib.import_module(f"{__package__}.{kind}")


def find_supports(strategy: Strategy, rows: Sequence[Record]) -> list[list[Record]]:
    """Each row's supports: checked, best first, at most `settings.count`, and never the row's own query.

    The strategy sees only instructions and states. `actions` are read only under `settings.gold_filter`.
    """
    settings, processor = strategy.resources.settings, strategy.resources.processor
    if settings.gold_filter and any(row.get("actions") is None for row in rows):
        raise InputError("the gold filter needs each query's actions, so it cannot serve unlabelled queries")
    schema = StateSchema.from_dict(processor.state_schema | {"keeps_order": False})
    seen = ["instruction", "state"]
    if processor.reads_pictures:
        # The world's rules need the state, and they are labelled as an oracle.
        seen = ["instruction", "image", *["state"] * strategy.oracle]
    found: list[list[Record]] = [[] for _ in rows]
    # For each row that is still short, how many supports the strategy last offered it.
    offered = dict.fromkeys(range(len(rows)), 0)
    asked = settings.count * (2 if settings.gold_filter else 1)
    while offered and 0 < asked <= _MOST_ASKED:
        queries = [{name: rows[i].get(name) for name in seen} for i in offered]
        lists = strategy(queries, asked)
        if not (_is_list(lists) and len(lists) == len(queries) and all(map(_is_list, lists))):
            raise InputError(
                f"the strategy {strategy.name} must return one list of supports for each of its "
                f"{len(queries)} queries, not {reprlib.repr(lists)}"
            )
        for i, supports in zip(list(offered), lists, strict=True):
            found[i] = _usable(strategy, schema, rows[i], supports)
            if len(found[i]) < min(settings.count, len(supports)) and len(supports) > offered[i]:
                offered[i] = len(supports)
            else:
                del offered[i]
        asked *= 2
    return found


def _usable(strategy: Strategy, schema: StateSchema, row: Record, supports: Sequence[Any]) -> list[Record]:
    settings = strategy.resources.settings
    instruction = clean_instruction(row.get("instruction"))
    entities = (
        None if strategy.resources.processor.reads_pictures else schema.encode(row.get("state")).tolist()
    )
    gold = list(row["actions"]) if settings.gold_filter else None
    usable: list[Record] = []
    for number, given in enumerate(supports, 1):
        with located(f"the strategy {strategy.name}, support {number} for {instruction!r}"):
            support = _checked(given, strategy.resources.processor)
            if given.get("state") is not None and schema.encode(given["state"]).tolist() != entities:
                if not strategy.other_states:
                    raise InputError(
                        "its state is not the query's, so the class must set other_states = True"
                    )
                support["state"] = list_entities(given["state"])
        is_query = support["instruction"] == instruction and "state" not in support
        if not is_query and support["actions"] != gold:
            usable.append(support)
        if len(usable) == settings.count:
            break
    return usable


def _checked(support: Any, processor: DemoGenProcessor) -> Record:
    """A support's instruction, actions and score, if the models can read them."""
    if not isinstance(support, Mapping) or support.keys() - {"state", "confidence"} != _SUPPORT_KEYS:
        raise InputError(
            f"a support has an instruction, actions, a score and at most a state, not {reprlib.repr(support)}"
        )
    instruction, actions, score = support["instruction"], support["actions"], support["score"]
    if not isinstance(score, Real) or not math.isfinite(score):
        raise InputError(f"the score must be a finite number, not {reprlib.repr(score)}")
    if not _is_list(actions) or not all(isinstance(action, str) for action in actions):
        raise InputError(f"the actions must be a list of text, not {reprlib.repr(actions)}")
    processor.encode_words(instruction)
    processor.encode_actions(actions)
    return {"instruction": clean_instruction(instruction), "actions": list(actions), "score": float(score)}


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)
