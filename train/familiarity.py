"""Count what training's instructions are made of. `dev` says how new an ordinary instruction can look."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demogen.datasets_scripts.storage import StoredDataset
from modeling_demogen import DemoGenProcessor, InputError
from modeling_demogen.episodes import FIRST_ID
from modeling_demogen.familiarity import LONGEST_PHRASE, SIGHTING_WORTH, Familiarity, Words, phrases_of
from modeling_demogen.grounding import Grounding
from modeling_demogen.records import clean_instruction

LEAST_LIMIT = 3.0  # expected sightings; fewer than this are often none by chance
COMMON_WORDS = 256  # among which pairs are counted
RAREST = 3  # a word in more distinct instructions than this is never rare
# Shares of dev that may count as unfamiliar: for a new phrase or pair, and for a rare word.
NOVEL_DEV_SHARE, RARE_DEV_SHARE = 0.002, 0.005
# A small dev would otherwise be ruled by its one oddest example. So this many may count, up to this share.
ODD_EXAMPLES, MOST_ODD_SHARE = 2.5, 0.05
DEV_INSTRUCTIONS = 4096


def learn_familiarity(data: StoredDataset, processor: DemoGenProcessor, grounding: Grounding) -> Familiarity:
    texts: Counter[str] = Counter()
    for table in data.tables("train", ["instruction"]):
        texts.update(table["instruction"].to_pylist())
    dev = Counter(row["instruction"] for row in data.rows("dev", DEV_INSTRUCTIONS, columns=["instruction"]))
    familiarity = count_instructions(
        _encoded(texts, processor),
        _encoded(dev, processor),
        word_kinds(grounding, enumerate(processor.words, FIRST_ID)),
    )
    if processor.model_sizes()["attribute_kinds"]:
        return familiarity
    return replace(familiarity, exemplars=_answers(data, texts, familiarity.exemplars, processor))


def count_instructions(
    train: Mapping[Words, int], dev: Mapping[Words, int], kinds: Mapping[int, str]
) -> Familiarity:
    """`train` and `dev` say how many examples have each instruction."""
    phrases: Counter[Words] = Counter()
    for words, count in train.items():
        for _, phrase in phrases_of(words):
            phrases[phrase] += count
    counts = Familiarity(phrases, kinds=kinds)
    pairs = _novel_pairs(train, kinds)

    def novelty(words: Words) -> float:
        if words in train:
            return 0.0
        found = [counts.novelty(one) for _, one in phrases_of(words, 2) if not counts.is_description(one)]
        return max(found + [pairs.get(pair, 0.0) for pair in combinations(sorted(set(words)), 2)])

    odd = min(MOST_ODD_SHARE, ODD_EXAMPLES / max(1, sum(dev.values())))
    novelties = {words: novelty(words) for words in dev}
    limit = max(LEAST_LIMIT, _quantile(novelties, dev, 1 - max(odd, NOVEL_DEV_SHARE)))
    contexts = Counter(word for words in train for word in set(words))
    rarest = {words: min(contexts[word] for word in words) for words in dev}
    rare = min(RAREST, _quantile(rarest, dev, max(odd, RARE_DEV_SHARE)) - 1)
    strangers: dict[int, frozenset[int]] = {}
    for (first, second), found in pairs.items():
        if found > limit:
            strangers[first] = strangers.get(first, frozenset()) | {second}
    familiarity = Familiarity(
        # The count of a longest phrase serves only to clear it of being a gap.
        {one: n for one, n in phrases.items() if len(one) < LONGEST_PHRASE or counts.expected(one) > limit},
        round(limit, 3),
        strangers,
        frozenset(word for word, count in contexts.items() if count <= rare),
        kinds,
    )
    return replace(familiarity, exemplars=dict.fromkeys(filter(familiarity.gaps, train)))


def _encoded(texts: Mapping[str, int], processor: DemoGenProcessor) -> Counter[Words]:
    found: Counter[Words] = Counter()
    for text, count in texts.items():
        with suppress(InputError):  # dev may have a word that train lacks
            found[tuple(processor.encode_words(text).tolist())] += count
    return found


def word_kinds(grounding: Grounding, words: Iterable[tuple[int, str]]) -> dict[int, str]:
    kinds = dict.fromkeys(grounding.referring_words, "")
    kinds |= {word: name for word, (name, _) in (grounding.names | grounding.comparisons).items()}
    return {number: kinds[word] for number, word in words if word in kinds}


def _quantile(values: Mapping[Words, float], counts: Mapping[Words, int], share: float) -> float:
    if not values:
        return 0.0
    weights = [counts[words] for words in values]
    return float(np.quantile(list(values.values()), share, weights=weights, method="inverted_cdf"))


def _novel_pairs(train: Mapping[Words, int], kinds: Mapping[int, str]) -> dict[Words, float]:
    """The novelty of each pair of common words that share far fewer instructions than chance would give."""
    uses: Counter[int] = Counter()
    for words, count in train.items():
        uses.update(dict.fromkeys(words, count))
    common = sorted(word for word, _ in uses.most_common(COMMON_WORDS))
    places, together = {word: i for i, word in enumerate(common)}, np.zeros((len(common), len(common)))
    for words, count in train.items():
        present = [places[word] for word in set(words) if word in places]
        together[np.ix_(present, present)] += count
    alone = together.diagonal()
    novelty = np.outer(alone, alone) / sum(train.values()) / (1 + SIGHTING_WORTH * together)
    return {
        (common[i], common[j]): float(novelty[i, j])
        for i, j in np.argwhere(np.triu(novelty, 1) > LEAST_LIMIT)
        if not (common[i] in kinds and common[j] in kinds)
    }


def _answers(
    data: StoredDataset, texts: Iterable[str], instructions: Iterable[Words], processor: DemoGenProcessor
) -> dict[Words, list[int] | None]:
    """Each instruction's action tokens in `train`, where an instruction has no state to depend on."""
    wanted = {processor.decode_words(words): words for words in instructions}
    spellings = pa.array([text for text in texts if clean_instruction(text) in wanted], pa.string())
    answers: dict[Words, list[int] | None] = {}
    for table in data.tables("train", ["instruction", "actions"]):
        for row in table.filter(pc.is_in(table["instruction"], spellings)).to_pylist():
            if (words := wanted[clean_instruction(row["instruction"])]) not in answers:
                answers[words] = processor.encode_actions(row["actions"]).tolist()
    return answers
