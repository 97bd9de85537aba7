"""A user's own strategy, and the checks that its records pass through."""

from dataclasses import replace

import pytest

from demogen.datasets_scripts.strategies import (
    Strategy,
    find_strategy,
    find_supports,
    register_strategy,
    strategy_names,
)
from demogen.datasets_scripts.strategies.support_sets import write_support_set
from modeling_demogen import InputError

GOOD = {"instruction": "push a circle cautiously", "actions": ["walk"], "score": 1}
PACKAGE = """
from demogen.datasets_scripts.strategies import Strategy

class Fixed(Strategy):
    def __call__(self, queries, count):
        assert all(query.keys() == {"instruction", "state"} for query in queries)
        support = {"instruction": "Push a circle cautiously.", "actions": ["walk"], "score": 1}
        return [[support] for _ in queries]
"""


def giving(supports, resources):
    class Given(Strategy):
        def __call__(self, queries, count):
            return [supports[:count] for _ in queries]

    return register_strategy("given")(Given)(resources)


def test_a_package_adds_a_strategy_by_its_entry_point(tmp_path, monkeypatch, resources):
    (tmp_path / "fixed_supports.py").write_text(PACKAGE)
    (metadata := tmp_path / "fixed_supports-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: fixed-supports\nVersion: 1\n")
    points = "[demogen.strategies]\nfixed = fixed_supports:Fixed\nbroken = fixed_supports:Gone\n"
    (metadata / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)

    assert "fixed" in strategy_names()
    written = write_support_set("fixed", resources, {"dev": 3}, tmp_path / "out")
    assert [row["supports"] for row in written.rows("dev")] == [[GOOD | {"state": None}]] * 3
    with pytest.raises(InputError, match="cannot load the strategy broken"):
        find_strategy("broken")


def test_names_are_neither_shared_nor_guessed(resources):
    with pytest.raises(InputError, match="already a strategy called 'covr'"):
        register_strategy("covr")(type(giving([], resources)))
    with pytest.raises(InputError, match=r"no strategy called 'cover'.*covr.*given"):
        find_strategy("cover")


def test_a_missing_model_is_named(resources):
    with pytest.raises(InputError, match="gandr needs a trained bootstrap"):
        find_strategy("gandr")(replace(resources, bootstrap=None))


def test_copies_of_the_query_give_way_to_later_supports(configured, rows):
    row = rows[0]
    own = GOOD | {"instruction": row["instruction"].upper()}
    shuffled = own | {"state": [row["state"][0], *row["state"][:0:-1]]}
    strategy = giving([own, shuffled, own, GOOD | {"state": row["state"]}, GOOD, GOOD], configured(count=2))
    assert find_supports(strategy, [row]) == [[GOOD, GOOD]]


@pytest.mark.parametrize(
    ("support", "message"),
    [
        ("walk", "a support has an instruction"),
        (GOOD | {"gold": 1}, "a support has an instruction"),
        (GOOD | {"score": float("nan")}, "finite number"),
        (GOOD | {"actions": "walk"}, "list of text"),
        (GOOD | {"actions": ["fly"]}, "unknown action 'fly'"),
        (GOOD | {"instruction": "push a cube"}, "unknown word 'cube'"),
        (GOOD | {"state": [{"shape": "agent", "row": 0, "column": 0}]}, "other_states = True"),
    ],
)
def test_a_bad_record_is_named(support, message, resources, rows):
    with pytest.raises(InputError, match=f"the strategy given, support 2 for .*{message}"):
        find_supports(giving([GOOD, support], resources), rows)


def test_too_few_lists_are_refused(resources, rows):
    class Skipping(Strategy):
        def __call__(self, queries, count):
            return [[GOOD] for _ in queries[1:]]

    with pytest.raises(InputError, match="one list of supports for each"):
        find_supports(Skipping(resources), rows)


def test_the_gold_filter_needs_gold(configured, rows):
    with pytest.raises(InputError, match="unlabelled"):
        find_supports(giving([GOOD], configured(gold_filter=True)), [rows[0] | {"actions": None}])
