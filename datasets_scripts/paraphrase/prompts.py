"""Asking a language model for paraphrases, in the shape of Appendix J, and reading its list.

The examples are model-written, and are not the paper's.
"""

import re
from typing import NamedTuple

from demogen.datasets_scripts.paraphrase.templates import fill, plain_words
from demogen.datasets_scripts.worlds import grid

_ITEM = re.compile(r"[\s*#-]*[0-9]+[.):][\s*]+(.*)")
_REASONING = re.compile(r"<think>.*?(</think>|$)", re.DOTALL)


class _Example(NamedTuple):
    template: str
    descriptions: list[str]
    paraphrases: list[str]


_SIMPLE = _Example(
    "pull a {1}",
    ["green circle"],
    [
        "Drag the {1}",
        "Give a {1} a tug",
        "Head over to the {1} and pull it",
        "Please haul a {1} towards you",
        "Look for the {1}, then drag it back",
        "Take hold of a {1} and pull",
        "The {1} needs to be pulled",
        "Could you tow the {1}?",
        "Once you reach a {1}, yank it",
        "Your task is to pull on the {1}",
    ],
)
_ADVERB = _Example(
    "push a {1} while zigzagging",
    ["blue cylinder"],
    [
        "Shove the {1} while weaving",
        "Zigzag as you push a {1}",
        "In a zigzag, go to the {1} and give it a push",
        "Weave from side to side while shoving the {1}",
        "Please press a {1} forward along a winding path",
        "Find the {1} and push it, zigzagging all the way",
        "The {1} should be pushed with zigzag movements",
        "Could you nudge the {1} along in a serpentine manner?",
        "Keep swerving left and right as you push a {1}",
        "Your task is to shove the {1} by a crooked route",
    ],
)
_RELATIONAL = _Example(
    "pull a {1} north west of a {2}",
    ["green circle", "blue big cylinder"],
    [
        "Drag the {1} that is north west of a {2}",
        "Give the {1} to the north west of the {2} a tug",
        "North west of a {2} there is a {1}; pull it",
        "Please haul a {1} lying above and to the left of a {2}",
        "Look for the {2}, then drag the {1} to its north west",
        "Take hold of the {1} northwest of a {2} and pull",
        "The {1} which is north west of the {2} needs to be pulled",
        "Could you tow the {1} at the upper left corner of a {2}?",
        "Once you reach the {1} north west of a {2}, yank it",
        "Your task is to pull on a {1} found north west of the {2}",
    ],
)
_REASCAN = _Example(
    "push the {1} that is in the same row as a {2} and inside of a {3} hesitantly",
    ["green circle", "big blue cylinder", "red box"],
    [
        "Reluctantly shove the {1} that shares a row with a {2} and is inside a {3}",
        "Push the {1} that is within a {3} and in the row of a {2}, with hesitation",
        "Find the {1} that is level with a {2} and contained in a {3}, and push it tentatively",
        "Inside a {3} and in the same row as a {2} there is a {1}; hesitantly push it",
        "Hesitate as you give the {1} in the row of a {2} and inside a {3} a push",
        "The {1} that is enclosed by a {3} and shares a row with a {2} should be pushed haltingly",
        "Could you uncertainly nudge the {1} which is in one row with a {2} and within a {3}?",
        "Go to the {1} that is inside of a {3} and level with a {2} and shove it, pausing often",
        "Please press the {1} in the same row as a {2} and housed in a {3} forward hesitantly",
        "With some doubt, push the {1} that lies within a {3} and on the row of a {2}",
    ],
)


def make_prompt(source: str, world: str, count: int) -> str:
    """The request for `count` paraphrases of an instruction, or of a template."""
    usual = _ADVERB if source.endswith(tuple(grid.ADVERBS)) else _SIMPLE
    example = {"gsrr": _RELATIONAL, "reascan": _REASCAN}.get(world, usual)
    is_template = "{1}" in source
    seed, *shown = (
        text if is_template else fill(text, example.descriptions)
        for text in (example.template, *example.paraphrases)
    )
    rules = [
        "Keep every numbered placeholder, with its braces."
        if is_template
        else "Keep the words for each object's size, colour and shape.",
        *(['Keep the word "cautiously".'] if "cautiously" in source else []),
    ]
    return "\n".join(
        [
            f'These are {len(shown)} other ways to say "{seed}":',
            *(f"{number}. {text}" for number, text in enumerate(shown, 1)),
            "",
            f'Write a numbered list of {count} other ways to say "{source}" in English. {" ".join(rules)}',
        ]
    )


def read_list(reply: str, *, cut_off: bool) -> list[str]:
    """The reply's numbered lines, as plain words. A reply that was cut off loses its unfinished line."""
    lines = _REASONING.sub("", reply).split("\n")
    items = (_ITEM.fullmatch(line) for line in (lines[:-1] if cut_off else lines))
    return [plain_words(item[1]) for item in items if item]
