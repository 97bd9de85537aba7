"""Learn, by counting, which words relate the referent to another entity, and how."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from modeling_demogen.grounding import Grounding
from modeling_demogen.records import POSITION
from modeling_demogen.relations import NUMBER_TESTS, SAME, WITHIN, Test, passes, split_clauses
from modeling_demogen.scenes import Scene

REACH = 4  # words, from a relation word to the first name of the other entity
EVIDENCE = 12  # exceptions that chance would give, before their absence means something
RARER = 10  # times rarer than by chance, the exceptions must be
SLIPS = 0.02  # the share of a relation's uses that may fail it, as the reader may have picked wrongly
USES_READ = 100  # of each word

Example = tuple[Scene, int]  # with its referent's row


def learn_relations(grounding: Grounding, examples: Sequence[Example], numbers: Sequence[str]) -> None:
    """Give `grounding`, which knows the names, its relations and joiners. `numbers` are attributes."""
    examples = [example for example in examples if len(grounding.phrases(example[0].words)) > 1]
    examples = [examples[i] for i in covering([scene.words for scene, _ in examples])]
    attributes = sorted({name for scene, _ in examples for entity in scene.entities for name in entity})
    tests = [(SAME, name) for name in attributes] + [(WITHIN, name) for name in numbers]
    tests += [(kind, name) for name in attributes if name in (*POSITION, *numbers) for kind in NUMBER_TESTS]
    words = _relation_words(grounding, examples, tests)
    uses = defaultdict(list)
    for scene, referent in examples:
        for clause in split_clauses(scene.words, words)[1:2]:
            if phrases := grounding.phrases(clause.words):
                others = grounding.matches(phrases[0].values, scene.entities)
                uses[clause.relation].append((scene, referent, others))
    meanings = {name: _meaning(found[:USES_READ], tests) for name, found in sorted(uses.items())}
    grounding.relations = {name: meaning for name, meaning in meanings.items() if meaning} or None
    grounding.joiners = _joiners(examples, words) or None


def covering(instructions: Sequence[Sequence[Hashable]]) -> list[int]:
    """The numbers of the first instructions that use each word enough, of the words that are not too rare."""
    uses = Counter(word for words in instructions for word in set(words))
    wanted = Counter({word: USES_READ for word, count in uses.items() if count >= 2 * EVIDENCE})
    found = []
    for number, words in enumerate(instructions):
        if any(wanted[word] > 0 for word in words):
            found.append(number)
            wanted.subtract(set(words))
    return found


def _passed(tests: Sequence[Test], scene: Scene, row: int, others: Sequence[int]) -> np.ndarray:
    """(others, tests). No entity is related to itself."""
    entities = scene.entities
    found = [[i != row and passes(test, entities[row], entities[i]) for test in tests] for i in others]
    return np.array(found, dtype=bool).reshape(len(others), len(tests))


def _relation_words(grounding: Grounding, examples: Sequence[Example], tests: Sequence[Test]) -> set[str]:
    """After such a word, the referent passes one test with what is named next, where other entities fail."""
    random, naming = np.random.default_rng(0), {*grounding.names, *grounding.comparisons}
    misses: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((2, len(tests))))
    uses, reaching = Counter(word for scene, _ in examples for word in scene.words), Counter[str]()
    for scene, referent in examples:
        stranger = int(random.integers(grounding.has_agent, len(scene.entities)))
        for number, place in enumerate(_phrase_starts(scene.words, naming)):
            others = grounding.matches(grounding.phrases(scene.words[place:])[0].values, scene.entities)
            before = set(scene.words[max(0, place - REACH) : place]) - naming
            reaching.update(before)
            # A later phrase that fits the referent shows nothing, as in "the circle that is red".
            if referent not in others:
                failed = np.array(
                    [~_passed(tests, scene, row, others).any(0) for row in (referent, stranger)]
                )
            else:
                failed = np.full((2, len(tests)), number == 0)
            for word in before:
                misses[word] += failed
    return {
        word
        for word, (own, chance) in misses.items()
        if 2 * reaching[word] > uses[word] and (chance >= np.maximum(EVIDENCE, RARER * own)).any()
    }


def _phrase_starts(words: Sequence[str], naming: set[str]) -> Iterator[int]:
    return (i for i in range(1, len(words)) if words[i] in naming and words[i - 1] not in naming)


def _meaning(uses: Sequence[tuple[Scene, int, list[int]]], tests: Sequence[Test]) -> list[Test]:
    """Tests that the referent passes with one same entity. Each rules out the most that the others leave."""
    # For each use, (entities, others, tests).
    passed = [
        np.stack([_passed(tests, scene, row, others) for row in range(len(scene.entities))])
        for scene, _, others in uses
    ]
    chosen: list[int] = []
    before = sum(each.shape[0] for each in passed)
    while True:
        related = [(each & each[..., chosen].all(-1, keepdims=True)).any(1) for each in passed]
        kept = np.mean([each[referent] for each, (_, referent, _) in zip(related, uses, strict=True)], 0)
        left = np.where(kept >= 1 - SLIPS, np.concatenate(related).sum(0), before)
        if before - left.min() < EVIDENCE:
            return [tests[number] for number in chosen]
        chosen.append(int(left.argmin()))
        before = left.min()


def _joiners(examples: Sequence[Example], relation_words: set[str]) -> list[str]:
    """The words that stand only between two relations."""
    between, elsewhere = Counter[str](), Counter[str]()
    for scene, _ in examples:
        clauses = split_clauses(scene.words, relation_words)
        for place, clause in enumerate(clauses):
            (between if 0 < place < len(clauses) - 1 else elsewhere).update(set(clause.words))
    return sorted(word for word, count in between.items() if count >= max(EVIDENCE, RARER * elsewhere[word]))
