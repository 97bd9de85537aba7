"""What sets the oracles and the unfiltered variant apart."""

from dataclasses import replace

import pytest

from demogen.datasets_scripts.strategies import find_strategy, find_supports, strategy_names
from demogen.datasets_scripts.worlds.gscan.language import parse, referent, solve
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.candidates import sample_instructions
from tests.comparing import assert_holds
from tests.helpers import random_model

STATE = [
    {"shape": "agent", "direction": "east", "row": 0, "column": 0},
    {"shape": "circle", "color": "red", "size": 2, "row": 0, "column": 2},
    {"shape": "cylinder", "color": "blue", "size": 1, "row": 3, "column": 3},
]


def instructions(name, resources, instruction, state=STATE):
    query = {"instruction": instruction, "state": state}
    return [support["instruction"] for support in find_supports(find_strategy(name)(resources), [query])[0]]


def test_the_heuristic_swaps_verbs_and_adverbs_but_holds_out_split_h(configured):
    resources, query = configured(count=16), "push a red circle while spinning"
    allowed = [
        "walk to a red circle while spinning",
        "push a red circle while zigzagging",
        "push a red circle hesitantly",
        "push a red circle",
    ]
    assert instructions("heuristic", resources, query) == allowed
    everything = instructions("heuristic-no-exclusions", resources, query)
    assert everything == [allowed[0], "pull a red circle while spinning", *allowed[1:]]
    assert len(instructions("heuristic", resources, "push a red circle cautiously")) == 6


@pytest.mark.parametrize("name", ["heuristic", "heuristic-no-exclusions", "random", "other-states"])
def test_an_oracles_supports_are_right(name, resources, rows):
    for row, supports in zip(rows, find_supports(find_strategy(name)(resources), rows), strict=True):
        assert supports
        for support in supports:
            assert support["actions"] == solve(support["instruction"], support.get("state", row["state"]))


def test_random_turns_to_the_target_only_when_nothing_else_shares_a_word(resources):
    red_square = {"shape": "square", "color": "red", "size": 1, "row": 5, "column": 5}
    for state, expected in ((STATE, STATE[1]), ([*STATE, red_square], red_square)):
        found = instructions("random", resources, "push a red circle", state)
        assert [referent(parse(text), state) for text in found] == [expected] * resources.settings.count


@pytest.mark.parametrize("name", ["random", "other-states", "demogen-unfiltered"])
def test_the_seed_matters(name, resources, rows):
    first, second = (find_supports(find_strategy(name)(replace(resources, seed=n)), rows) for n in (0, 1))
    assert first != second


@pytest.mark.parametrize("name", [name for name in strategy_names() if find_strategy(name).oracle])
def test_an_oracle_refuses_data_with_no_world(name, resources):
    with pytest.raises(InputError, match=f"{name} is an oracle"):
        find_strategy(name)(replace(resources, data=replace(resources.data, world=None)))


def test_unfiltered_supports_come_in_the_order_drawn(resources, rows):
    processor, row = resources.processor, rows[0]
    [drawn] = sample_instructions(resources.generator, [processor.encode_query(row)], resources.settings, 0)
    expected = [processor.decode_words(words) for words in drawn[: resources.settings.count]]
    assert instructions("demogen-unfiltered", resources, row["instruction"], row["state"]) == expected
    assert instructions("demogen", resources, row["instruction"], row["state"]) != expected


def test_demogens_supports_are_those_that_a_bundle_generates(resources, rows):
    given, icl = resources, random_model("icl", resources.processor, max_output_tokens=1)
    bundle = DemoGenModel.from_parts(given.generator, given.bootstrap, icl, given.processor, given.settings)
    bundle.generator, bundle.bootstrap = given.generator, given.bootstrap  # whose outputs always end
    expected = [record["supports"] for record in bundle.predict(rows)]
    assert any(expected)
    assert_holds(expected, find_supports(find_strategy("demogen")(resources), rows), tolerance=0)
