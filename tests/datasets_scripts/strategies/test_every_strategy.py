"""What holds for every registered strategy."""

from dataclasses import replace

import pyarrow as pa
import pytest

from demogen.datasets_scripts.strategies import find_strategy, find_supports, strategy_names


@pytest.fixture(params=strategy_names())
def kind(request):
    return find_strategy(request.param)


def reordered(row):
    return row | {"state": [row["state"][0], *row["state"][:0:-1]]}


def test_supports_have_one_shape(kind, resources, rows):
    found = find_supports(kind(resources), rows)
    assert max(map(len, found)) == resources.settings.count
    keys = {"instruction", "actions", "score"} | ({"state"} if kind.other_states else set())
    assert all(support.keys() == keys for supports in found for support in supports)


def test_gold_actions_and_annotations_change_nothing(kind, resources, rows):
    strategy = kind(resources)
    found = find_supports(strategy, rows)
    bare = [{"instruction": row["instruction"], "state": row["state"]} for row in rows]
    misleading = [
        row | {"actions": supports[0]["actions"] if supports else [], "target": {"row": 0, "column": 0}}
        for row, supports in zip(rows, found, strict=True)
    ]
    assert find_supports(strategy, bare) == found == find_supports(strategy, misleading)


def test_supports_depend_on_neither_batch_nor_entity_order(kind, resources, rows):
    strategy = kind(resources)
    together = find_supports(strategy, rows * 2)[: len(rows)]
    assert [find_supports(strategy, [reordered(row)])[0] for row in rows[::-3]] == together[::-3]


def test_the_query_is_not_its_own_support_though_train_repeats_it(kind, resources, store):
    table = resources.data.take("train", range(200))
    queries = table.to_pylist()[:6]
    repeats = pa.Table.from_pylist(queries + [reordered(row) for row in queries], table.schema)
    found = find_supports(
        kind(replace(resources, data=store(train=pa.concat_tables([table, repeats])))), queries
    )
    assert any(found)
    for query, supports in zip(queries, found, strict=True):
        for support in supports:
            same_state = {*map(repr, support.get("state", query["state"]))} == {*map(repr, query["state"])}
            assert not (same_state and support["instruction"] == query["instruction"])


def test_a_query_without_supports_keeps_its_place(kind, configured, rows):
    assert find_supports(kind(configured(count=0)), rows) == [[]] * len(rows)
    strategy = kind(configured())
    nothing_to_refer_to = rows[0] | {"state": rows[0]["state"][:1]}
    first, *others = find_supports(strategy, [nothing_to_refer_to, *rows[:2]])
    assert others == find_supports(strategy, rows[:2])
    if kind.oracle and not kind.other_states:
        assert first == []


@pytest.mark.parametrize("size", [5, 100, 600])
def test_small_training_sets_give_only_real_examples_once(kind, size, configured, store, rows):
    resources = configured(count=16)
    table = resources.data.take("train", range(size))
    found = find_supports(kind(replace(resources, data=store(train=table))), rows[-4:])
    known = table.select(["instruction", "actions", "state"]).to_pylist()
    assert len(found) == 4
    for supports in found:
        examples = [{key: s[key] for key in known[0]} for s in supports if "state" in s]
        assert all(example in known for example in examples)
        assert len({*map(repr, supports)}) == len(supports) <= 16


def test_the_gold_filter_drops_the_answer_and_refills(kind, configured, rows):
    ranking = find_supports(kind(configured(count=128)), rows)
    planted = [
        row | {"actions": supports[0]["actions"] if supports else []}
        for row, supports in zip(rows, ranking, strict=True)
    ]
    expected = [
        [support for support in supports if support["actions"] != row["actions"]][:2]
        for row, supports in zip(planted, ranking, strict=True)
    ]
    assert find_supports(kind(configured(count=2, gold_filter=True)), planted) == expected
