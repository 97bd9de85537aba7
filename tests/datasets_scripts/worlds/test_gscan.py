"""The rules of gSCAN, on scenes small enough to work out by hand."""

import random

import pytest

from demogen.datasets_scripts.worlds import find_world, grid
from demogen.datasets_scripts.worlds.gscan import language as gscan
from modeling_demogen.records import InputError

WORDS = {"L": "turn left", "R": "turn right", "W": "walk", "S": "stay", "P": "push", "Q": "pull"}
solve = find_world("gscan").solve


def scene(agent, *objects, direction="east"):
    names = ("color", "shape", "size", "row", "column")
    first = {"shape": "agent", "direction": direction, "row": agent[0], "column": agent[1]}
    return [first, *(dict(zip(names, each, strict=True)) for each in objects)]


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("walk to a circle", "WRWW"),
        ("Walk to a  red circle.", "WRWW"),
        ("walk to a circle hesitantly", "WSRWSWS"),
        ("walk to a circle cautiously", "LRRLW" + "RLRRLW" + "LRRLW"),
        ("push a circle", "WRWW" + "PP"),  # heavy, and stopped by the square after one cell
        ("pull a circle while spinning", "LLLLW" + "LLLLRW" + "LLLLW" + "LLLLQ" * 6),
        ("walk to a square while zigzagging", "WRWWWW"),
        ("push a square", "WRWWWW"),  # at the edge already
        ("pull a square", "WRWWWW" + "Q"),  # light
        ("walk to a cylinder", "LLWWRW"),
        ("push a cylinder while zigzagging", "LLWRWLW"),
    ],
)
def test_the_oracle(instruction, expected):
    state = scene(
        (1, 2), ("red", "circle", 4, 3, 3), ("blue", "square", 1, 5, 3), ("red", "cylinder", 2, 0, 0)
    )
    assert solve(instruction, state) == [WORDS[letter] for letter in expected]


def test_size_words_are_relative_and_need_a_contrast():
    state = scene((0, 0), ("red", "circle", 3, 0, 1), ("blue", "circle", 4, 0, 2), ("red", "square", 1, 0, 3))
    assert solve("walk to a small circle", state) == ["walk"]
    assert solve("walk to a big circle", state) == ["walk"] * 2
    for unanswerable in ("a circle", "a small square", "a red small circle", "a cylinder", "the moon"):
        assert solve(f"walk to {unanswerable}", state) is None


def test_the_grammar_has_675_commands_with_colour_before_size():
    assert len({command.text for command in gscan.COMMANDS}) == 675
    assert gscan.parse("pull a red big square while spinning").size_word == "big"
    with pytest.raises(InputError, match="big red square"):
        gscan.parse("pull a big red square")


def test_following_the_oracle_from_any_heading_ends_on_the_target():
    chance = random.Random(0)
    for _ in range(500):
        start, end = (divmod(cell, 6) for cell in chance.sample(range(36), 2))
        heading, adverb = chance.randrange(4), chance.choice(["", *grid.ADVERBS])
        state = scene(start, ("red", "circle", 1, *end), direction=grid.HEADINGS[heading])
        (row, column), steps = start, 0
        for action in solve(f"walk to a circle {adverb}", state):
            heading = (heading + {"turn right": 1, "turn left": -1}.get(action, 0)) % 4
            if action == "walk":
                row, column, steps = row + (0, 1, 0, -1)[heading], column + (1, 0, -1, 0)[heading], steps + 1
        assert (row, column) == end
        assert steps == abs(start[0] - end[0]) + abs(start[1] - end[1])
