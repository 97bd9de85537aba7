"""Learn which words join goals, in which order, and where one goal's actions end. No model is trained.

Words are tried as a joiner if they stand between two whole training instructions. They are one if the actions
can then be cut in two, so that each piece looks like an answer to its own goal.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.train.motions import infer_geometry
from modeling_demogen import BootstrapConfig
from modeling_demogen.joiners import Joiner, Joining, Words, divide
from modeling_demogen.moves import Moves, cell_of, has_agent
from modeling_demogen.records import POSITION, Record

COLUMNS = ["instruction", "state", "actions"]
SAMPLE = 8192  # rows
MOVED = 1200  # of them, from which the motions are inferred
TRIED = 200  # of them, for each joiner
LONGEST_JOINER = 4  # words before, between or after the goals
FEWEST = 10  # rows with a joiner
ENOUGH_CUT = 0.8  # of them
RULED_OUT = -4.0  # nats against a trait, from a goal's words
NO_CUT = -30.0  # the score of a row that cannot be cut
UNSEEN = 0.3  # added to every count
MAX_RUN = 16

Trait = tuple[str | int, Any]  # an attribute of the entity that is reached, or a place in the actions


class Cut(NamedTuple):
    score: float
    pieces: list[list[str]]


class Cutter:
    """Naive Bayes from a goal's words to its entity's attributes and its first and last action."""

    def __init__(self, singles: Sequence[Record], moves: Moves, closing: Collection[str]) -> None:
        self._moves, self._endings = moves, [[], *([action] for action in sorted(closing))]
        self._counts: Counter[Trait] = Counter()
        self._beside: defaultdict[str, Counter[Trait]] = defaultdict(Counter)
        self._uses: Counter[str] = Counter()
        self._size = 1
        self._scores: dict[tuple[str, Trait], float] = {}
        for row in singles:
            if things := self._reached(row)[-1]:
                traits, words = _traits(things[0], row["actions"]), set(divide(row["instruction"])[0])
                self._size += 1
                self._counts.update(traits)
                self._uses.update(words)
                for word in words:
                    self._beside[word].update(traits)

    def cut(self, row: Record, goals: Sequence[str]) -> Cut | None:
        """The likeliest answers to `goals`, in that order, that make up the row's; or None."""
        actions, reached = row["actions"], self._reached(row)
        best = {0: Cut(0.0, [])}
        for number, goal in enumerate(goals, 1):
            is_last, found = number == len(goals), dict[int, Cut]()
            for stop in [len(actions)] if is_last else range(len(reached)):
                options = [
                    Cut(so_far.score + score, [*so_far.pieces, piece])
                    for thing in reached[stop]
                    for start, so_far in best.items()
                    if start <= stop
                    for piece in (
                        actions[start:stop] + end for end in self._endings[: 1 if is_last else None]
                    )
                    if (score := self._fit(goal, thing, piece, number > 1 and thing in reached[start]))
                    > -math.inf
                ]
                if options:
                    found[stop] = max(options, key=lambda option: option.score)
            best = found
        return best.get(len(actions))

    def _reached(self, row: Record) -> list[list[Record]]:
        """The entities within the agent's reach, before the actions and after each."""
        agent, *things = row["state"]
        at = defaultdict(list)
        for thing in things:
            at[cell_of(thing)].append(thing)
        return [at[self._moves.reached(pose)] for pose in self._moves.poses(agent, row["actions"])]

    def _fit(self, goal: str, thing: Record, actions: Sequence[str], is_again: bool) -> float:
        """An entity that the last goal also reached may have changed, so its attributes rule nothing out."""
        first, last, *looks = (self._score(goal, trait) for trait in _traits(thing, actions))
        return first + last + sum(max(score, RULED_OUT) if is_again else score for score in looks)

    def _score(self, goal: str, trait: Trait) -> float:
        if (goal, trait) not in self._scores:
            usual = (self._counts[trait] + UNSEEN) / self._size
            ratios = [
                (self._beside[word][trait] + UNSEEN) / (self._uses[word] * usual + UNSEEN)
                for word in sorted(set(divide(goal)[0]))
            ]
            evidence = sum(map(math.log, ratios))
            self._scores[goal, trait] = math.log(usual) + evidence if evidence > RULED_OUT else -math.inf
        return self._scores[goal, trait]


def _traits(thing: Record, actions: Sequence[str]) -> list[Trait]:
    ends: list[Trait] = [(place, actions[place] if actions else None) for place in (0, -1)]
    return [*ends, *(trait for trait in thing.items() if trait[0] not in POSITION)]


@dataclass
class Joined:
    """What training shows of several goals. The moves have no effects yet."""

    joining: Joining
    moves: Moves
    closing: list[str]
    cutter: Cutter

    def cut(self, row: Record, goals: Sequence[str]) -> list[list[str]] | None:
        """Each goal's actions. None also if the row clearly took them in the opposite order."""
        if not has_agent(row["state"]) or (cut := self.cutter.cut(row, goals)) is None:
            return None
        opposite = self.cutter.cut(row, goals[::-1])
        return None if opposite and opposite.score + RULED_OUT > cut.score else cut.pieces


def learn_joining(data: StoredDataset) -> Joined | None:
    """None if no words join goals. Only instructions are read until some seem to."""
    if "state" not in data.schema.names or "image" in data.schema.names:
        return None
    texts = Counter(row["instruction"] for row in data.rows("train", SAMPLE, 0, ["instruction"]))
    if not (joining := _likely_joining(texts)).joiners:
        return None
    rows = [row for row in data.rows("train", SAMPLE, 0, COLUMNS) if has_agent(row["state"])]
    plans = {text: joining.plan(text) for text in texts}
    singles = [row for row in rows if not plans[row["instruction"]].parts]
    if (moves := _infer_moves(data, singles[:: 1 + len(singles) // MOVED])) is None:
        return None
    earlier = {action for row in rows for action in row["actions"][:-1]}
    closing = sorted(
        {action for row in singles for action in row["actions"]} - earlier - moves.motions.keys()
    )
    cutter, joiners = Cutter(singles, moves, closing), []
    for joiner in joining.joiners:
        own = [row for row in rows if [*plans[row["instruction"]].joiners()] == [joiner]]
        orders: Counter[bool] = Counter()
        for row in (own := own[:: 1 + len(own) // TRIED]):
            goals = plans[row["instruction"]].goals()
            cuts = {way: cut for way in (False, True) if (cut := cutter.cut(row, goals[:: -1 if way else 1]))}
            orders.update(sorted(cuts, key=lambda way: -cuts[way].score)[:1])
        if orders.total() >= max(1, ENOUGH_CUT * len(own)):
            joiners.append(joiner._replace(reverses=orders[True] > orders[False]))
    if not joiners:
        return None
    longer = [row for row in rows if len(plans[row["instruction"]].goals()) > 2][:TRIED]
    return Joined(_with_precedence(joining._replace(joiners=joiners), longer, cutter), moves, closing, cutter)


def _likely_joining(texts: Counter[str]) -> Joining:
    """Joiners with a mark, and then longer ones, are taken to bind more loosely."""
    words_of = {text: divide(text)[0] for text in texts}
    known, counts = set(words_of.values()), Counter[Joiner]()
    firsts = {words[0] for words in known if words}
    for text, words in words_of.items():
        if found := list(_joiners_in(words, known, firsts)):
            counts[min(found, key=lambda joiner: len(joiner.words))] += texts[text]
    joiners = [joiner for joiner, count in counts.items() if count >= FEWEST]
    joiners.sort(key=lambda one: (all(map(str.isalnum, one.between)), -len(one.words), one))
    if not joiners:
        return Joining()
    loose = Joining(joiners, sorted(firsts))
    singles = [words for text, words in words_of.items() if words and not loose.plan(text).parts]
    links = {word for joiner in joiners for word in joiner.words} - {words[-1] for words in singles}
    return Joining(joiners, sorted({words[0] for words in singles}), sorted(links))


def _joiners_in(words: Words, known: Collection[Words], firsts: Collection[str]) -> Iterator[Joiner]:
    size = len(words)
    for start in (start for start in range(min(size, LONGEST_JOINER + 1)) if words[start] in firsts):
        for second in (second for second in range(start + 2, size) if words[second] in firsts):
            for cut in range(max(start + 1, second - LONGEST_JOINER), second):
                if words[start:cut] in known:
                    for stop in range(max(second + 1, size - LONGEST_JOINER), size + 1):
                        if words[second:stop] in known:
                            yield Joiner(words[:start], words[cut:second], words[stop:])


def _with_precedence(joining: Joining, rows: Sequence[Record], cutter: Cutter) -> Joining:
    """Move each joiner to the place at which `rows`, which have over two goals, are cut best."""

    def explained(tried: Joining) -> float:
        cuts = (cutter.cut(row, tried.plan(row["instruction"]).goals()) for row in rows)
        return sum(max(cut.score, NO_CUT) if cut else NO_CUT for cut in cuts)

    for joiner in joining.joiners:
        others = [one for one in joining.joiners if one != joiner]
        orders = ([*others[:place], joiner, *others[place:]] for place in range(len(others) + 1))
        joining = max([joining, *(joining._replace(joiners=order) for order in orders)], key=explained)
    return joining


def _infer_moves(data: StoredDataset, singles: Sequence[Record]) -> Moves | None:
    processor = learn_processor(data, MAX_RUN)
    config = BootstrapConfig(**processor.model_sizes())
    if not singles or not config.columns("row"):
        return None
    geometry = infer_geometry([processor.encode(row) for row in singles], config, seed=0)
    if not geometry.is_sound:
        return None
    named = zip(processor.symbols, geometry.motions, strict=True)
    side = max(config.attribute_sizes[config.columns(axis)[0]] for axis in POSITION)
    motions = {symbol: motion for symbol, motion in named if motion != "none"}
    moves = Moves(motions, geometry.faces_referent, geometry.start_heading, side=side)
    if geometry.heading_column is not None and geometry.headings is not None:
        attribute = processor.state_schema["attributes"][geometry.heading_column]
        seen = {row["state"][0][attribute["name"]] for row in singles}
        pairs = zip(attribute["values"], geometry.headings[1:], strict=True)
        moves.heading_name = attribute["name"]
        moves.headings = [(value, way) for value, way in pairs if value in seen or str(value) in seen]
    return moves
