import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from huggingface_hub import snapshot_download

from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.datasets_scripts.strategies import find_strategy, find_supports
from demogen.datasets_scripts.strategies.examples import read_examples
from modeling_demogen import InputError, retrieval_vectors
from modeling_demogen.configuration_demogen import RetrievalSettings
from modeling_demogen.retrieval import ARRAYS, DESCRIPTION, Retriever
from modeling_demogen.retrieval_vectors import embed as real_embed

SMALL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def train(gscan):
    return gscan.take("train", range(600))


@pytest.fixture
def build(store, resources):
    def retriever(method, table, **settings):
        examples = read_examples(store(train=table))
        return Retriever.build(method, examples, resources.processor, RetrievalSettings(**settings))

    return retriever


def answers(rows):
    return [row["actions"] for row in rows]


def test_the_compact_examples_are_the_training_rows(store, gscan):
    data = store(train=gscan.take("train", [*range(3000), *range(3600, 1000, -1)]))  # two row groups
    examples = read_examples(data)
    expected = data.rows("train", columns=["instruction", "actions", "state"])
    assert [examples.record(row) for row in range(len(examples))] == list(expected)


@pytest.mark.parametrize("method", ["covr", "gandr"])
def test_a_training_example_as_a_query_has_its_own_vector(method, build, train):
    space = build(method, train).space
    stored, row = space.of_examples(np.arange(10))[7], train.to_pylist()[7]
    assert space.of_query(row, row["actions"])[0] == pytest.approx(stored, abs=1e-5)


def test_covr_finds_the_same_state_and_ranks_by_bigrams_then_words(build, train):
    query = train.to_pylist()[0] | {"instruction": "pull a red circle hesitantly"}
    best_first = ["push a red circle hesitantly", "pull a red square", "pull a blue circle", "pull a square"]
    planted = [query | {"instruction": text} for text in [query["instruction"], *best_first[::-1]]]
    table = pa.concat_tables([train.slice(1), pa.Table.from_pylist(planted, train.schema)])
    [found] = build("covr", table, neighbours=5)([query], None, 5)
    assert [support["instruction"] for support in found] == best_first
    assert not any("state" in support for support in found)


def test_gandr_puts_new_coverage_first(build, train):
    query = train.to_pylist()[0] | {"instruction": "pull a red circle hesitantly"}
    texts = ["push a red circle hesitantly", "walk to a red circle", "pull a square"]
    table = pa.Table.from_pylist([query | {"instruction": text} for text in texts], train.schema)
    [found] = build("gandr", table)([query], answers([query]), 3)
    assert [support["instruction"] for support in found] == [texts[0], texts[2], texts[1]]


def test_gandr_follows_the_draft(build, train, rows):
    retriever = build("gandr", train, neighbours=8)
    for symbol in ("push", "pull"):
        [found] = retriever(rows[:1], [["walk", *[symbol] * 4]], 8)
        assert found and all(symbol in support["actions"] for support in found)
    with pytest.raises(InputError, match="needs a draft"):
        retriever(rows, None, 4)


@pytest.mark.parametrize("method", ["covr", "gandr"])
def test_the_voronoi_index_is_exact_when_it_probes_every_cell(method, build, train, rows):
    exact, voronoi = build(method, train), build(method, train, exact_below=0, probes=512)
    assert len(voronoi.centres) > len(exact.centres) == 0
    assert voronoi(rows, answers(rows), 8) == exact(rows, answers(rows), 8)


def test_a_cell_with_too_few_examples_gives_fewer_supports(build, train, rows):
    for supports in build("covr", train, exact_below=0, probes=1)(rows, None, 256):
        assert 0 < len({*map(repr, supports)}) == len(supports) < 256


@pytest.mark.parametrize("exact_below", [0, 1000])
def test_a_saved_retriever_answers_alike_and_builds_repeat(exact_below, build, train, rows, tmp_path):
    retriever = build("gandr", train, exact_below=exact_below, probes=2)
    expected = retriever(rows, answers(rows), 4)
    retriever.save(tmp_path / "first")
    build("gandr", train, exact_below=exact_below, probes=2).save(tmp_path / "second")
    first, second = ({p.name: p.read_bytes() for p in (tmp_path / n).iterdir()} for n in ("first", "second"))
    assert first == second and first.keys() == {"retriever.json", "retriever.safetensors"}
    loaded = Retriever.load((tmp_path / "first").joinpath, retriever.processor)
    assert loaded(rows, answers(rows), 4) == expected


def test_a_damaged_newer_or_foreign_index_is_refused(build, train, gscan, tmp_path):
    retriever = build("covr", train.slice(0, 5))
    retriever.save(tmp_path)
    with pytest.raises(InputError, match="another vocabulary"):
        Retriever.load(tmp_path.joinpath, learn_processor(gscan, 1))
    (tmp_path / ARRAYS).write_bytes((tmp_path / ARRAYS).read_bytes()[:-1] + b"\x7f")
    with pytest.raises(InputError, match="damaged"):
        Retriever.load(tmp_path.joinpath, retriever.processor)
    (tmp_path / DESCRIPTION).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="upgrade demogen"):
        Retriever.load(tmp_path.joinpath, retriever.processor)


def test_each_instruction_is_embedded_once_and_a_kept_index_is_reused(resources, store, train, embedded):
    resources = replace(resources, data=store(train=train.slice(3)))
    find_strategy("covr")(resources)
    assert sorted(embedded) == sorted(set(train.slice(3)["instruction"].to_pylist()))
    embedded.clear()
    known = train.to_pylist()[3:9]
    unseen = [row | {"instruction": "pull a circle while spinning"} for row in known]
    find_supports(find_strategy("covr")(resources), known + unseen)
    assert embedded == ["pull a circle while spinning"]


@pytest.mark.parametrize("method", ["covr", "gandr"])
@pytest.mark.parametrize("states", ["no column", "empty", "no positions"])
def test_retrieval_needs_neither_positions_nor_states(method, states, store):
    examples = [
        {
            "instruction": f"{verb} the {item}",
            "actions": [verb, item],
            "state": [{"item": item, "weight": 1.5}, {"item": "tray"}] if states == "no positions" else [],
        }
        for verb in ("wash", "dry", "lift")
        for item in ("cup", "pan")
    ]
    table = pa.Table.from_pylist(examples)
    data = store(world=None, train=table.drop_columns("state") if states == "no column" else table)
    retriever = Retriever.build(method, read_examples(data), learn_processor(data, 4), RetrievalSettings())
    [found] = retriever(examples[:1], answers(examples[:1]), 16)
    assert len(found) == 5
    assert {support["instruction"] for support in found[:3]} == {
        "wash the pan",
        "dry the cup",
        "lift the cup",
    }
    assert sum("state" in support for support in found) == (3 if states == "no positions" else 0)


def test_codes_that_read_as_one_number_stay_apart_also_when_saved(store, tmp_path):
    rows = [
        {"instruction": f"{verb} it", "actions": [verb], "state": [{"code": code}]}
        for verb in ("open", "shut")
        for code in ("7", "007", "07")
    ]
    data = store(world=None, train=pa.Table.from_pylist(rows))
    processor = learn_processor(data, 4)
    Retriever.build("covr", read_examples(data), processor, RetrievalSettings()).save(tmp_path)
    found = Retriever.load(tmp_path.joinpath, processor)(rows, None, 1)
    assert not any("state" in supports[0] for supports in found)  # each has its query's own


def test_a_real_sentence_model_finds_the_nearest_meaning(store, monkeypatch, tmp_path):
    try:
        snapshot_download(SMALL_MODEL, allow_patterns=["config.json", "model.safetensors"])
    except Exception as error:
        pytest.skip(f"{SMALL_MODEL} cannot be had: {type(error).__name__}")
    monkeypatch.setattr(retrieval_vectors, "embed", real_embed)
    texts = ["wash dishes", "drive car", "read novel", "clean plates"]
    table = pa.table({"instruction": texts, "actions": [["go"]] * len(texts)})
    processor = learn_processor(store(world=None, train=table), 1)
    examples = read_examples(store(world=None, train=table.slice(0, 3)))
    retriever = Retriever.build("covr", examples, processor, RetrievalSettings(sentence_model=SMALL_MODEL))
    assert retriever([{"instruction": "clean plates"}], None, 1)[0][0]["instruction"] == "wash dishes"

    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match="only safetensors"):
        real_embed(str(tmp_path), texts)
