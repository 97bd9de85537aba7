"""Whether a query's state bears out its instruction: the entity that is meant, and reasons for doubt.

Nothing here knows a world. Training finds which words name values, and which of a few general rules its
examples obey, such as "one entity matches best". A query is warned of only the rules that training obeyed.
"""

import json
import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np
import torch

from .episodes import Episode, collate, rows_at_once
from .frame import without_agent
from .hub import SavedFiles
from .looks import add_looks
from .modeling_parts import BootstrapModel
from .processing_demogen import DemoGenProcessor
from .records import POSITION, Entity, InputError, Value
from .relations import KINDS_OF_TEST, Clause, Test, is_satisfied, owners, split_clauses, tests_of
from .scenes import Scene, read_scenes

GROUNDING_FILE = "grounding.json"
FORMAT_VERSION = 1
EPISODES_AT_ONCE = 256
DESCRIBED, PICKED = "described", "picked"
_OF_PHRASES = ("present", "contrast", "single 1/")
_FATAL_RULES = (*_OF_PHRASES, DESCRIBED, PICKED)
# What "small" may mean: the smallest, any but the largest, or in a later clause the smallest of those that
# are unlike the referent.
WAYS = ("extreme", "loose", "unlike")
MOST_CLAUSES = 6  # beyond which the search for their entities could take long
MISREAD = "the model chose an entity that the instruction does not describe"
NO_MATCH = "no single thing in the state matches the instruction"
SEVERAL_MATCH = "several things in the state match the instruction equally well"
ENDS: dict[str, Callable[..., Any]] = {"least": min, "greatest": max}
OTHER_END = {"least": "greatest", "greatest": "least"}


class Grounded(NamedTuple):
    referent: int | None  # a row of the episode's entities
    certainty: float  # the reader's probability for its pick, or 1 with no reader
    warnings: list[str]
    refusal: str | None = None  # the first of them that leaves the query with no single answer


class Pick(NamedTuple):
    """What the reader makes of an episode."""

    row: int
    probability: float
    lead: float  # of its score over the next best, in nats
    score: float = 0.0  # the log-odds that it fits the instruction


@dataclass
class Phrase:
    """Adjacent words that describe one entity."""

    words: list[str] = field(default_factory=list)
    values: Entity = field(default_factory=dict)
    comparison: tuple[str, str] | None = None


class Findings(NamedTuple):
    referent: int | None
    tested: dict[str, list[str]]  # each rule that applies, and a warning for each way in which it is broken


@dataclass
class Grounding:
    """What training showed about words and states. `demogen.train.grounding` learns it.

    Attributes:
        names: For a word such as "red", the attribute and the value that it names.
        comparisons: For a word such as "small", a numeric attribute and its end: "least" or "greatest".
        joins: Sorted pairs of attributes whose words describe one entity when they stand side by side.
        referring_words: The words without which the reader often picks another entity.
        rules: Those that training obeyed, each with the words that suspend it. "present": some entity fits
            each phrase. "contrast": a comparison has entities to compare. "single 1/2": one entity best fits
            the first of two phrases. "chosen": the reader's pick fits the first phrase. "apart": the referent
            is not in the agent's cell. "described": one entity fits the whole instruction, if comparisons
            are read in one of the `WAYS`. "picked": that entity is the reader's pick.
        has_agent: A state's first entity is the agent, to which no instruction refers.
        fewest_entities: In any training state, with the agent.
        agent_needs: The attributes that the agent always had.
        entity_needs: The attributes that every other entity had.
        kind_needs: An attribute, a value, and one more attribute that every entity with that value had.
        tie: The reader's two best scores are equal if they are closer than this.
        bar: Nothing fits if the reader's best score is below the first number, and several things do if the
            next best is above the second. None if the reader only ever learned to compare entities.
        relations: For words such as "north of", the tests that two entities so related pass.
        joiners: Words such as "and", after which a clause speaks of the same entity as the one before.
    """

    names: dict[str, tuple[str, Value]] = field(default_factory=dict)
    comparisons: dict[str, tuple[str, str]] = field(default_factory=dict)
    joins: list[tuple[str, str]] = field(default_factory=list)
    referring_words: list[str] = field(default_factory=list)
    rules: dict[str, list[str]] = field(default_factory=dict)
    has_agent: bool = False
    fewest_entities: int = 0
    agent_needs: list[str] = field(default_factory=list)
    entity_needs: list[str] = field(default_factory=list)
    kind_needs: list[tuple[str, Value, str]] = field(default_factory=list)
    tie: float = 0.0
    bar: tuple[float, float] | None = None
    relations: dict[str, list[Test]] | None = None
    joiners: list[str] | None = None

    @property
    def naming_words(self) -> set[str]:
        """The words that help to pick out an entity."""
        return {*self.names, *self.comparisons, *self.referring_words}

    @classmethod
    def load(cls, files: SavedFiles) -> "Grounding | None":
        return cls.from_dict(files.read(GROUNDING_FILE)) if files.find(GROUNDING_FILE) else None

    def save(self, folder: Path) -> None:
        (folder / GROUNDING_FILE).write_text(json.dumps(self.to_dict()) + "\n", encoding="utf-8")

    def to_dict(self) -> dict[str, Any]:
        stored = {name: value for name, value in asdict(self).items() if value is not None}
        return {"format_version": FORMAT_VERSION, **stored}

    @classmethod
    def from_dict(cls, stored: object) -> "Grounding":
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if not isinstance(stored, dict) or version != FORMAT_VERSION:
            raise InputError(f"the grounding has format {version!r}; this DemoGen reads {FORMAT_VERSION}")
        read = {}
        for each in fields(cls):
            try:
                read[each.name] = _as_type(stored.get(each.name), each.type)
            except ValueError:
                found = reprlib.repr(stored.get(each.name))
                raise InputError(f"the grounding's {each.name} is missing or damaged: {found}") from None
        if any(end not in ENDS for _, end in read["comparisons"].values()):
            raise InputError(f"each of the grounding's comparisons must end in {' or '.join(ENDS)}")
        if any(
            kind not in KINDS_OF_TEST for tests in (read["relations"] or {}).values() for kind, _ in tests
        ):
            raise InputError(
                f"each test of the grounding's relations must be one of {', '.join(KINDS_OF_TEST)}"
            )
        return cls(**read)

    def check(
        self, episodes: Sequence[Episode], processor: DemoGenProcessor, bootstrap: BootstrapModel
    ) -> list[Grounded]:
        """Each episode's referent and warnings. Only its words and its entities are read."""
        scenes = read_scenes(episodes, processor)
        add_looks(scenes, episodes, bootstrap)
        return [self.judge(*each) for each in zip(scenes, reader_picks(episodes, bootstrap), strict=True)]

    def judge(self, scene: Scene, pick: Pick | None = None) -> Grounded:
        if len(scene.entities) <= self.has_agent and len(scene.entities) < self.fewest_entities:
            lack = "the state has no entity but the agent" if scene.entities else "the query has no state"
            lack += ", unlike every example in training"
            return Grounded(None, 1.0, [lack], lack)
        referent, tested = self.test_rules(scene, pick)
        binding = {rule: found for rule, found in tested.items() if self.binds(rule, scene.words)}
        if any(found for rule, found in binding.items() if rule.startswith(_OF_PHRASES)):  # which say more
            binding = {rule: found for rule, found in binding.items() if not rule.startswith(DESCRIBED)}
        lacks = list(self._lacks(scene.entities))
        warnings = [*(lack for _, lack in lacks), *(each for found in binding.values() for each in found)]
        fatal = [each for rule in binding if rule.startswith(_FATAL_RULES) for each in binding[rule]]
        fatal += [lack for row, lack in lacks if row < self.has_agent or row == referent]
        # A phrase that need not be single is only a part of the description, so its match may be another's.
        is_settled = any(rule.startswith("single 1/") for rule in binding)
        if binding.get("present") or NO_MATCH in fatal or not (pick or is_settled):
            referent = None
        is_counted = any(rule.startswith(("single 1/1", DESCRIBED)) for rule in binding)
        if pick and not fatal and not is_counted and (fault := self._fault_of(pick)):
            fatal, warnings, referent = [fault], [fault, *warnings], None if fault == NO_MATCH else referent
        certainty = pick.probability if pick else 1.0
        return Grounded(referent, certainty, list(dict.fromkeys(warnings)), next(iter(fatal), None))

    def _fault_of(self, pick: Pick) -> str | None:
        if self.bar is not None and pick.score < self.bar[0]:
            return NO_MATCH
        has_rival = self.bar is not None and pick.score - pick.lead > self.bar[1]
        return SEVERAL_MATCH if has_rival or pick.lead < self.tie else None

    def binds(self, rule: str, words: Sequence[str]) -> bool:
        return rule in self.rules and set(words).isdisjoint(self.rules[rule])

    def test_rules(self, scene: Scene, pick: Pick | None) -> Findings:
        """Try every rule, whether training obeyed it or not. With no pick, the first phrase refers."""
        phrases, referent = self.phrases(scene.words), pick.row if pick else None
        tested: dict[str, list[str]] = {}
        # In "the thing beside a box", no word names the referent, and the box is the second.
        unnamed = bool(phrases) and not self.phrases(self.clauses(scene.words)[0].words)
        for place, phrase in enumerate(phrases, 1 + unnamed):
            text, rows = repr(" ".join(phrase.words)), self.matches(phrase.values, scene.entities)
            tested.setdefault("present", []).extend([f"nothing in the state matches {text}"] * (not rows))
            if phrase.comparison and rows:
                name, end = phrase.comparison
                alone = f"nothing in the state matches {text}: there is no second such thing to compare with"
                tested.setdefault("contrast", []).extend([alone] * (len(rows) == 1))
                rows = at_end(rows, scene.entities, name, end)
            several = f"{len(rows)} things in the state match {text} equally well"
            tested[f"single {place}/{len(phrases) + unnamed}"] = [several] * (len(rows) > 1)
            if place == 1 and pick and rows:
                tested["chosen"] = [f"the model chose an entity that is not {text}"] * (pick.row not in rows)
            elif place == 1 and len(rows) == 1:
                referent = rows[0]
        if phrases or self.relations:
            for way, rows in self.described(scene).items():
                tested[f"{DESCRIBED} {way}"] = [SEVERAL_MATCH if rows else NO_MATCH] * (len(rows) != 1)
                if pick:
                    tested[f"{PICKED} {way}"] = [MISREAD] * (len(rows) == 1 and pick.row not in rows)
        if self.has_agent and referent is not None:
            agent, meant = scene.entities[0], scene.entities[referent]
            together = all(axis in agent and agent[axis] == meant.get(axis) for axis in POSITION)
            tested["apart"] = ["the referent stands where the agent does, unlike in training"] * together
        return Findings(referent, tested)

    def clauses(self, words: Sequence[str]) -> list[Clause]:
        return split_clauses(words, {word for name in self.relations or () for word in name.split(" ")})

    def described(self, scene: Scene) -> dict[str, list[int]]:
        """For each of the `WAYS`, the rows that fit the whole instruction. Empty if it cannot be read so."""
        clauses, relations = self.clauses(scene.words), self.relations or {}
        phrases = [self.phrases(clause.words) or [Phrase()] for clause in clauses]
        tests = [tests_of(clause.relation, relations) for clause in clauses[1:]]
        # Two phrases with no relation between them may be two goals.
        if not all(tests) or any(found[1:] for found in phrases) or len(clauses) > MOST_CLAUSES:
            return {}
        owned_by = owners(clauses, self.joiners or ())
        entities, comparisons = scene.entities, [phrase.comparison for (phrase,) in phrases]
        first, *later = (self.matches(phrase.values, entities) for (phrase,) in phrases)

        def fits(row: int, way: str) -> bool:
            others = (_unlike(row, rows, entities) if way == "unlike" else rows for rows in later)
            candidates = [
                _compared(*each, entities, way) for each in zip(others, comparisons[1:], strict=True)
            ]
            return is_satisfied(entities, row, candidates, owned_by, tests)

        def found(way: str) -> list[int]:
            return [row for row in _compared(first, comparisons[0], entities, way) if fits(row, way)]

        return {way: found(way) for way in WAYS} if any(comparisons) else dict.fromkeys(WAYS, found(WAYS[0]))

    def phrases(self, words: Sequence[str]) -> list[Phrase]:
        found = [Phrase()]
        for word in words:
            if not self._continues(found[-1], word):
                found.append(Phrase())
            if word in self.names:
                found[-1].values.update([self.names[word]])
            elif word in self.comparisons:
                found[-1].comparison = self.comparisons[word]
            else:
                continue
            found[-1].words.append(word)
        return [phrase for phrase in found if phrase.words]

    def _continues(self, phrase: Phrase, word: str) -> bool:
        if word not in self.names:
            return word in self.comparisons and phrase.comparison is None
        (name, value), last = self.names[word], next(reversed(phrase.values), None)
        if name in phrase.values:
            return phrase.values[name] == value  # as in "sweet potato"
        return last is None or tuple(sorted((last, name))) in self.joins

    def matches(self, values: Entity, entities: Sequence[Entity]) -> list[int]:
        """The rows of the entities, other than the agent, that have all these values."""
        wanted = values.items()
        return [row for row in range(self.has_agent, len(entities)) if wanted <= entities[row].items()]

    def _lacks(self, entities: Sequence[Entity]) -> Iterator[tuple[int, str]]:
        for row, entity in enumerate(entities):
            if row < self.has_agent:
                lacking = [name for name in self.agent_needs if name not in entity]
                yield from ((row, f"the agent has no {n}, which it always had in training") for n in lacking)
                continue
            for name in self.entity_needs:
                if name not in entity:
                    yield row, f"an entity has no {name}, which all had in training"
            for kind, value, name in self.kind_needs:
                if name not in entity and entity.get(kind) == value:
                    yield (
                        row,
                        f"an entity with {kind} {value!r} has no {name}, which all such had in training",
                    )


def _unlike(row: int, rows: list[int], entities: Sequence[Entity]) -> list[int]:
    nowhere = dict.fromkeys(POSITION)
    return [other for other in rows if entities[other] | nowhere != entities[row] | nowhere]


def _compared(
    rows: list[int], comparison: tuple[str, str] | None, entities: Sequence[Entity], way: str
) -> list[int]:
    if comparison is None:
        return rows
    name, end = comparison
    if way == "loose":
        return sorted({*rows} - {*at_end(rows, entities, name, OTHER_END[end])})
    return at_end(rows, entities, name, end)


def at_end(rows: Sequence[int], entities: Sequence[Entity], name: str, end: str) -> list[int]:
    """Those rows whose number `name` is the least, or the greatest. If none has the number, all."""
    extreme = ENDS[end]((entities[row][name] for row in rows if name in entities[row]), default=None)
    return [row for row in rows if entities[row].get(name) == extreme]


@torch.no_grad()
def reader_picks(episodes: Sequence[Episode], bootstrap: BootstrapModel) -> list[Pick | None]:
    """None where the bootstrap has no reader, or the state no entity but the agent."""
    picks: list[Pick | None] = [None] * len(episodes)
    if bootstrap.config.architecture != "reader":
        return picks
    # Like sizes together, since the reader's work grows with the square of the padded state.
    sizes = [len(episode.entities) for episode in episodes]
    order = [i for i in np.argsort(sizes) if sizes[i] > 1]
    size = rows_at_once(episodes, EPISODES_AT_ONCE)
    for start in range(0, len(order), size):
        part = order[start : start + size]
        batch = collate([Episode(episodes[i].words, episodes[i].entities) for i in part], bootstrap.device)
        logits = bootstrap.reader_encoder.reader(batch["input_ids"], without_agent(batch["entities"]))
        best, second = torch.nn.functional.pad(logits, (0, 1), value=-torch.inf).topk(2).values.unbind(1)
        columns = 1 + logits.argmax(1), logits.softmax(1).amax(1), best - second, best
        for i, *pick in zip(part, *(column.tolist() for column in columns), strict=True):
            picks[i] = Pick(*pick)
    return picks


def _as_type(value: Any, kind: Any) -> Any:
    """A value from JSON as the annotation `kind` declares it, or a `ValueError`."""
    origin, parts = get_origin(kind), get_args(kind)
    if NoneType in parts:
        return None if value is None else _as_type(value, parts[0])
    if origin is dict and isinstance(value, dict):
        return {_as_type(key, parts[0]): _as_type(each, parts[1]) for key, each in value.items()}
    if origin is list and isinstance(value, list):
        return [_as_type(each, parts[0]) for each in value]
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(_as_type(each, part) for each, part in zip(value, parts, strict=True))
    if origin not in (dict, list, tuple) and isinstance(value, int | float if kind is float else kind):
        return value
    raise ValueError(value)
