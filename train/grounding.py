"""Learn, by counting, which words name a state's values and which rules the training examples obey.

Only instructions and states are read, and the reader's picks where the bootstrap has one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, product, zip_longest

import numpy as np

from demogen.train.relations import EVIDENCE, RARER, Example, covering, learn_relations
from modeling_demogen import BootstrapModel, DemoGenProcessor
from modeling_demogen.episodes import FIRST_ID, Episode
from modeling_demogen.grounding import (
    DESCRIBED,
    ENDS,
    OTHER_END,
    PICKED,
    WAYS,
    Grounding,
    Pick,
    at_end,
    reader_picks,
)
from modeling_demogen.looks import add_looks
from modeling_demogen.records import POSITION, Entity, Value
from modeling_demogen.scenes import Scene, read_scenes

COUNTED = 16_384  # examples
MOST_VALUES = 2048  # that a word may name; continuous values would have no end
READ = 2048  # of them, by the reader, and then some with the rarer words
SLIPS = 0.003  # the share of examples that may break a rule that "practically all" obey
NAMING_SLIPS = 0.005
FEWEST = 20  # examples to learn a rule from
FEWEST_LEFT = 300  # the same, if most examples have a word that suspends the rule
# Shares of sound queries that may be warned: by the rules together, and by a tie in the reader.
RULE_ALARMS, TIE_ALARMS = 0.006, 0.001
WIDEST_TIE = 0.5  # nats. A reader that is always sure on dev is less so on new combinations.
USUAL_BAR = (-1.0, 0.0)  # of `Grounding.bar`. Sound examples can only widen it.

Trial = tuple[frozenset[str], bool]  # an instruction's words, and whether its example breaks a rule
Ends = Counter[tuple[str, str, str]]  # evidence that a word means a number's least or greatest


def learn_grounding(
    examples: Sequence[Episode],
    dev: Sequence[Episode],
    processor: DemoGenProcessor,
    bootstrap: BootstrapModel,
) -> Grounding:
    """`examples` and `dev` need no actions. `dev` only removes rules and narrows the tie."""
    config, sample = bootstrap.config, [examples[i] for i in shuffled_numbers(len(examples))]
    has_agent = (
        bool((processor.picture_schema or processor.state_schema)["agent"]) or config.motions is not None
    )
    scenes, dev_scenes = read_scenes(sample, processor), read_scenes(dev, processor)
    add_looks(scenes + dev_scenes, [*sample, *dev], bootstrap)
    read = sorted({*range(len(sample))[:READ], *covering([scene.words for scene in scenes])})
    picked = dict(zip(read, reader_picks([sample[i] for i in read], bootstrap), strict=True))
    picks = [picked.get(number) for number in range(len(sample))]
    grounding = ground_scenes(scenes, dev_scenes, has_agent, picks, reader_picks(dev, bootstrap))
    grounding.referring_words = [processor.words[i - FIRST_ID] for i in config.referring_words or ()]
    return grounding


def ground_scenes(
    scenes: Sequence[Scene],
    dev: Sequence[Scene],
    has_agent: bool = False,
    picks: Sequence[Pick | None] = (),
    dev_picks: Sequence[Pick | None] = (),
) -> Grounding:
    """The picks are the reader's, for the first of `scenes` and of `dev`."""
    grounding = learn_words(scenes, has_agent, [pick and pick.row for pick in picks])
    _learn_needs(grounding, [*scenes, *dev])
    # A referent found by the words stands in for the reader's, in the examples that it did not read.
    for rule, trials in _try_rules(grounding, scenes, picks).items():
        if (words := _suspending_words([trial for _, trial in trials])) is not None:
            grounding.rules[rule] = words
    _keep_needed_ways(grounding.rules)
    _calibrate(grounding, dev, dev_picks)
    ties = [_tie(found) for found in (picks, dev_picks) if any(found)]
    grounding.tie = min(ties, default=0.0)
    grounding.bar = _bar([pick for pick in (*picks, *dev_picks) if pick])
    return grounding


def shuffled_numbers(count: int) -> list[int]:
    """Of the examples to count, in random order, since a data set may be sorted by instruction."""
    return np.random.default_rng(0).permutation(count)[:COUNTED].tolist()


def learn_words(scenes: Sequence[Scene], has_agent: bool, referents: Sequence[int | None] = ()) -> Grounding:
    """Relations are learned from the first `scenes`, where `referents` has their rows."""
    grounding = Grounding(names=_find_names(scenes, has_agent), has_agent=has_agent)
    grounding.joins = _find_joins(grounding, scenes)
    kinds = {(name, type(value)) for scene in scenes for one in scene.entities for name, value in one.items()}
    numbers = sorted({name for name, _ in kinds if (name, str) not in kinds} - set(POSITION))
    known = [(scene, row) for scene, row in zip(scenes, referents, strict=False) if row is not None]
    grounding.comparisons = _clear_ends(_ends_of_referents(grounding, known, numbers))
    grounding.comparisons |= _clear_ends(_ends_without_ties(grounding, scenes, numbers))
    learn_relations(grounding, known, numbers)
    return grounding


def _find_names(scenes: Sequence[Scene], has_agent: bool) -> dict[str, tuple[str, Value]]:
    """A word names a value that its states practically never lack, though states of their size often do.

    If the word is the value's own spelling, it is enough that its states lack the value less often.
    """
    columns: dict[tuple[str, Value], int] = {}
    held, uses = [], defaultdict(list)
    counts = Counter(pair for scene in scenes for one in scene.entities[has_agent:] for pair in one.items())
    common = {pair for pair, _ in counts.most_common(MOST_VALUES) if pair[0] not in POSITION}
    for row, scene in enumerate(scenes):
        pairs = dict.fromkeys(pair for entity in scene.entities[has_agent:] for pair in entity.items())
        held.append([columns.setdefault(pair, len(columns)) for pair in pairs if pair in common])
        for word in set(scene.words):
            uses[word].append(row)
    if not columns:
        return {}
    values, lacks = list(columns), np.ones((len(scenes), len(columns)), dtype=bool)
    for row, found in enumerate(held):
        lacks[row, found] = False
    _, size = np.unique([len(scene.entities) for scene in scenes], return_inverse=True)
    usual = np.stack([lacks[size == each].mean(0) for each in range(size.max() + 1)])
    spellings = defaultdict(list)
    for column, (_, value) in enumerate(values):
        spellings[str(value)].append(column)

    spelt, inferred = {}, {}
    for word, rows in sorted(uses.items()):
        misses, chance = lacks[rows].sum(0), np.bincount(size[rows], minlength=len(usual)) @ usual
        is_rarer = (misses == 0) | (misses < chance - 3 * np.sqrt(chance))
        is_sure = (misses <= NAMING_SLIPS * len(rows)) & (chance >= np.maximum(EVIDENCE, RARER * misses))
        if own := [column for column in spellings.get(word, ()) if is_rarer[column]]:
            spelt[word] = values[max(own, key=(chance - misses).__getitem__)]
        elif is_sure.any():
            inferred[word] = values[int((is_sure * chance).argmax())]
    # In "inside the box", "inside" foretells a box only because "box" is never far.
    return spelt | {
        word: pair
        for word, pair in inferred.items()
        if spelt.get(str(pair[1])) != pair or len(set(uses[word]) - set(uses[str(pair[1])])) >= FEWEST
    }


def _find_joins(grounding: Grounding, scenes: Sequence[Scene]) -> list[tuple[str, str]]:
    """The attributes whose adjacent words, if each fits some entity, practically always fit the same one."""
    apart = defaultdict(list)
    for words, entities in scenes:
        for one, other in pairwise(map(grounding.names.get, words)):
            if one and other and one[0] != other[0]:
                first, second = (grounding.matches(dict([pair]), entities) for pair in (one, other))
                if first and second:
                    apart[min(one[0], other[0]), max(one[0], other[0])].append(set(first).isdisjoint(second))
    return sorted(pair for pair, found in apart.items() if np.mean(found) <= NAMING_SLIPS)


def _ends_without_ties(grounding: Grounding, scenes: Sequence[Scene], numbers: Sequence[str]) -> Ends:
    """A word does not mean "greatest" where its phrase's matches tie for that."""
    votes: Ends = Counter()
    for words, entities in scenes if numbers else ():
        for word, values in _beside_names(grounding, words):
            if len(rows := grounding.matches(values, entities)) > 1:
                for name, end in product(numbers, ENDS):
                    votes[word, name, OTHER_END[end]] += len(at_end(rows, entities, name, end)) > 1
    return votes


def _ends_of_referents(grounding: Grounding, examples: Sequence[Example], numbers: Sequence[str]) -> Ends:
    """It does where the referent is the greatest. This serves where a relation may break the ties."""
    votes: Ends = Counter()
    for (words, entities), referent in examples:
        for word, values in islice(_beside_names(grounding, words), 1):
            if referent in (rows := grounding.matches(values, entities)):
                for name, end in product(numbers, ENDS):
                    at_it = at_end(rows, entities, name, end)
                    votes[word, name, end] += referent in at_it and at_it != rows
    return votes


def _clear_ends(votes: Ends) -> dict[str, tuple[str, str]]:
    return {
        word: (name, end)
        for (word, name, end), count in sorted(votes.items(), key=lambda item: (item[1], item[0]))
        if count >= max(EVIDENCE, RARER * votes[word, name, OTHER_END[end]])
    }


def _beside_names(grounding: Grounding, words: list[str]) -> Iterator[tuple[str, dict[str, Value]]]:
    """Each other word that touches naming words, and the values that those name."""
    for place, word in enumerate(words):
        if word not in grounding.names:
            start, stop = place, place + 1
            while start and words[start - 1] in grounding.names:
                start -= 1
            while stop < len(words) and words[stop] in grounding.names:
                stop += 1
            if stop - start > 1:
                phrases = grounding.phrases(words[start:place] + words[place + 1 : stop])
                if len(phrases) == 1:
                    yield word, phrases[0].values


def _learn_needs(grounding: Grounding, scenes: Sequence[Scene]) -> None:
    """What no state was without."""

    def always(entities: Sequence[Entity]) -> list[str]:
        shapes = {frozenset(entity) for entity in entities}
        return sorted(frozenset.intersection(*shapes)) if len(entities) >= FEWEST else []

    first = int(grounding.has_agent)
    others = [entity for scene in scenes for entity in scene.entities[first:]]
    grounding.fewest_entities = min(len(scene.entities) for scene in scenes)
    grounding.agent_needs = always([entity for scene in scenes for entity in scene.entities[:first]])
    grounding.entity_needs = always(others)
    kinds = defaultdict(list)
    for name in grounding.entity_needs:
        for entity in others:
            if isinstance(entity[name], str):
                kinds[name, entity[name]].append(entity)
    for (kind, value), entities in sorted(kinds.items()):
        more = [name for name in always(entities) if name not in grounding.entity_needs]
        grounding.kind_needs += [(kind, value, name) for name in more]


def _try_rules(
    grounding: Grounding, scenes: Sequence[Scene], picks: Sequence[Pick | None]
) -> dict[str, list[tuple[int, Trial]]]:
    """For each rule, the examples to which it applies, by number."""
    trials = defaultdict(list)
    for number, (scene, pick) in enumerate(zip_longest(scenes, picks)):
        words = frozenset(scene.words)
        for rule, warnings in grounding.test_rules(scene, pick).tested.items():
            trials[rule].append((number, (words, bool(warnings))))
    return dict(sorted(trials.items()))


def _suspending_words(trials: Sequence[Trial]) -> list[str] | None:
    """Words, such as "any" or "buy", without which practically all obey the rule. None if too few remain."""
    left, words = list(trials), list[str]()
    uses = Counter(word for used, _ in left for word in used)
    breaks = Counter(word for used, is_broken in left if is_broken for word in used)
    while len(left) >= max(FEWEST, min(FEWEST_LEFT, len(trials) / 2)):
        # A rare word may break the rule again and again, and yet be lost among all examples.
        is_spread = all(count < max(EVIDENCE, RARER * SLIPS * uses[word]) for word, count in breaks.items())
        if is_spread and sum(is_broken for _, is_broken in left) <= SLIPS * len(left):
            return sorted(words)
        words.append(max(sorted(breaks), key=lambda word: breaks[word] / (uses[word] + FEWEST)))
        excused = [trial for trial in left if words[-1] in trial[0]]
        uses -= Counter(word for used, _ in excused for word in used)
        breaks -= Counter(word for used, is_broken in excused if is_broken for word in used)
        left = [trial for trial in left if words[-1] not in trial[0]]
    return None


def _keep_needed_ways(rules: dict[str, list[str]]) -> None:
    """With two sizes all ways agree. A state with three must not be refused for a way that nothing needed."""
    is_plain = rules.get(f"{DESCRIBED} {WAYS[0]}") == []
    for way in WAYS:
        described, picked = f"{DESCRIBED} {way}", f"{PICKED} {way}"
        if described not in rules or (is_plain and way != WAYS[0]):
            rules.pop(described, None)
            rules.pop(picked, None)
        elif picked in rules:
            rules[picked] = sorted({*rules[picked], *rules[described]})


def _calibrate(grounding: Grounding, dev: Sequence[Scene], picks: Sequence[Pick | None]) -> None:
    """Give up the rules that dev breaks most, until the rest warn of few enough of its examples."""
    alarms = {
        rule: {row for row, (_, is_broken) in trials if is_broken and grounding.binds(rule, dev[row].words)}
        for rule, trials in _try_rules(grounding, dev, picks).items()
    }
    while len(set().union(*alarms.values())) > max(1, RULE_ALARMS * len(dev)):
        worst = max(alarms, key=lambda rule: len(alarms[rule]))
        del alarms[worst], grounding.rules[worst]


def _bar(picks: Sequence[Pick]) -> tuple[float, float] | None:
    if not picks:
        return None
    least = np.quantile([pick.score for pick in picks], TIE_ALARMS, method="lower")
    most = np.quantile([pick.score - pick.lead for pick in picks], 1 - TIE_ALARMS, method="higher")
    return round(min(USUAL_BAR[0], float(least) - 0.5), 4), round(max(USUAL_BAR[1], float(most) + 0.5), 4)


def _tie(picks: Sequence[Pick | None]) -> float:
    leads = sorted(pick.lead for pick in picks if pick)
    # Halved, because the closest calls of a small sample are further apart than those of all queries.
    return round(min(WIDEST_TIE, leads[int(TIE_ALARMS * len(leads))] / 2), 4)
