"""A tiny language with no state, and its meaning. Training lacks three kinds of combination.

"tap" comes only alone. "left" never follows "circle". "skip" and "then" never share an instruction.
"""

from collections import Counter
from itertools import product

from demogen.train.familiarity import count_instructions
from modeling_demogen import DemoGenProcessor
from modeling_demogen.schema import StateSchema

VERBS = ["hop", "skip", "step", "wave", "tap"]
WAYS = {"": 0, "left": 1, "right": 1, "back": 1} | {
    f"{shape} {side}": turns
    for shape, turns in (("circle", 3), ("face", 2))
    for side in ("left", "right", "back")
}
TIMES = {"": 1, "twice": 2, "thrice": 3}
ENDINGS = ["", "then rest", "then bow"]
INSTRUCTIONS = [" ".join(filter(None, parts)) for parts in product(VERBS, WAYS, TIMES, ENDINGS)]


def meaning(instruction):
    verb, *words = instruction.split()
    ending = [words[-1].upper()] if "then" in words else []
    times = max(TIMES.get(word, 1) for word in [verb, *words])
    way = [word for word in words if word in ("circle", "face", "left", "right", "back")]
    return ([word.upper() for word in way[-1:]] * WAYS[" ".join(way)] + [verb.upper()]) * times + ending


def held_out_by(instruction):
    words = instruction.split()
    reasons = {
        "lone word": "tap" in words and len(words) > 1,
        "adjacent pair": "circle left" in instruction,
        "distant pair": "skip" in words and "then" in words,
    }
    return [reason for reason, holds in reasons.items() if holds]


TRAIN = [text for text in INSTRUCTIONS if not held_out_by(text)]
HELD_OUT = {
    reason: [text for text in INSTRUCTIONS if held_out_by(text) == [reason]]
    for reason in ("lone word", "adjacent pair", "distant pair")
}
PROCESSOR = DemoGenProcessor.from_vocabularies(
    {word for text in INSTRUCTIONS for word in text.split()},
    {action for text in INSTRUCTIONS for action in meaning(text)},
    StateSchema([]),
    4,
)


def ids(instruction):
    return tuple(PROCESSOR.encode_words(instruction).tolist())


def learn(rename=lambda words: words):
    """Every tenth instruction is dev's, unless it is a single word."""
    dev = [text for text in TRAIN[::10] if " " in text]
    train = Counter({rename(ids(text)): 5 for text in TRAIN if text not in dev})
    return count_instructions(train, Counter(rename(ids(text)) for text in dev), {})
