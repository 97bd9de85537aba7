"""What a model with a closed vocabulary makes of spellings and numbers that training lacks."""

# ruff: noqa: RUF001

import random

import pyarrow as pa
import pytest

from demogen.datasets_scripts.storage import finish_dataset, write_shard
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from modeling_demogen.records import InputError, as_known, in_known_words

KNOWN = {"walk", "to", "a", "circle", "circle?", "don't", "pay", "12346", "5", "john", "marie", "seven"}
KNOWN |= {"ileri", "ışık", "お茶", "を", "注ぐ"}


def processor_of(folder, rows):
    write_shard(folder, "train", 0, pa.Table.from_pylist([row | {"actions": ["a"]} for row in rows]))
    return learn_processor(finish_dataset(folder, name="x", world=None, about={}, splits=["train"]), 1)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Walk, to a circle!", "walk to a circle"),
        ('¡walk to a "circle" !', "walk to a circle"),
        ("a circle?", "a circle?"),
        ("İleri Işık IŞIK İLERİ", "ileri ışık ışık ileri"),
        ("Don\N{RIGHT SINGLE QUOTATION MARK}t walk…", "don't walk"),
        ("お茶を注ぐ。", "お茶 を 注ぐ"),
        ("お茶 を ゆっくりを 注ぐ", "お茶 を ゆっくりを 注ぐ"),
        ("pay .5 -5 isik", "pay .5 -5 isik"),
    ],
)
def test_an_ordinary_spelling_is_the_known_word(written, read):
    assert as_known(written, KNOWN) == read


@pytest.mark.parametrize("written", ["pay 12345", "pay $12346", "pay Jon", "pay john@b.org", "pay 1234b"])
def test_a_name_or_a_number_is_neither_corrected_nor_left_out(written):
    with pytest.raises(InputError, match="a name or a number"):
        in_known_words(written, KNOWN)


def test_only_a_slip_is_corrected():
    assert in_known_words("Kindly pay maria seventy cirlce circles!", KNOWN)[0] == "pay circle circle"


def test_a_script_without_spaces_is_read_by_its_characters(tmp_path):
    processor = processor_of(tmp_path, [{"instruction": text} for text in ("向左转3次", "向右走。")])
    assert (
        processor.decode_words(processor.encode_words("向右转3次\N{FULLWIDTH EXCLAMATION MARK}"))
        == "向 右 转 3 次"
    )


def test_new_continuous_values_compare_as_numbers_and_other_new_values_are_refused(tmp_path):
    dice = random.Random(0)
    states = [[{"mass": dice.random(), "size": dice.randint(1, 4)}] for _ in range(300)]
    processor = processor_of(tmp_path, [{"instruction": "go", "state": state} for state in states])
    for spread in (1e-6, 1, 1e6) * 20:
        middle = dice.choice([0, dice.random(), 1])
        state = [{"mass": middle + spread * dice.uniform(-1, 1), "size": 1} for _ in range(6)]
        entities = processor.encode_query({"instruction": "go", "state": state}).entities
        assert len(set(entities[:, 0])) == 6 and 1 <= entities[0, 0] < entities[-1, 0] <= 64
        assert [processor.entity_of(state, row) for row in entities] == sorted(state, key=lambda e: e["mass"])
    with pytest.raises(InputError, match=r"size 2\.5 is outside"):
        processor.encode_query({"instruction": "go", "state": [{"mass": 0.5, "size": 2.5}]})
