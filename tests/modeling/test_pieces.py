import json
import random

import pytest

from modeling_demogen.form import Form
from modeling_demogen.pieces import Pieces, is_gap, words_of
from modeling_demogen.records import InputError

BITS = [
    *"aZé7 \t\n|<>\"'\\(){}[],.:_-东京ก้😀\u00a0\u0301\x1f",
    "put down",
    "IN:GO",
    "\\u00e9",
    "<|>",
    "<>",
    "İ",
]


def rows_of(pairs):
    return [{"instruction": instruction, "actions": text.split(" ")} for instruction, text in pairs]


def noise(rng, most):
    return "".join(rng.choices(BITS, k=rng.randint(0, most)))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Pay O'Neil $12.50 at 5pm!", "Pay O ' Neil $ 12 . 50 at 5 pm !"),
        ("do(next_to_2(m0))", "do ( next_to_2 ( m0 ) )"),
        ("去东京的ABC航班", "去 东 京 的 ABC 航 班"),
        ("नमस्ते  Jos\\u00e9", "नमस्ते Jos\\u00e9"),
    ],
)
def test_words_keep_their_spelling(text, words):
    assert words_of(text) == words.split(" ")


def test_half_a_character_is_refused():
    with pytest.raises(InputError, match="half of a character"):
        words_of("a\ud83d")


@pytest.mark.parametrize("separator", [" ", ", ", ""])
def test_any_answer_comes_back_exactly(separator):
    rng = random.Random(0)
    rows = [
        {"instruction": noise(rng, 8), "actions": [noise(rng, 4) for _ in range(rng.randint(0, 4))]}
        for _ in range(1200)
    ]
    pieces = Pieces.learn(rows[:600], separator)
    loaded = Pieces.from_dict(json.loads(json.dumps(pieces.to_dict())))
    assert {"put down", "IN:GO"} <= pieces.symbols
    for row in rows:
        assert (
            loaded.join(pieces.divide(row["actions"], row["instruction"]), row["instruction"])
            == row["actions"]
        )


def test_a_copied_phrase_takes_its_gaps_from_the_instruction():
    said = ["Ann Lee", "Bo", "hi, you", "7:30"]
    pieces = Pieces.learn(rows_of((f"say {x}", json.dumps({"say": x, "times": 1})) for x in said), " ")
    for phrase in ("Zoë O'Neil-Ng", "a@b.org, at 9:15 (or so)", "去东京"):
        text = json.dumps({"say": phrase, "times": 1}, ensure_ascii=False)
        divided = pieces.divide(text.split(" "), f"say {phrase}")
        assert divided == words_of(text)
        assert not any(map(is_gap, divided))


def test_a_closed_symbol_is_one_piece_beside_its_bracket_and_a_copied_name_is_not():
    rows = rows_of(
        (f"{verb} to St.Ives", "[IN:GET_WAY St.Ives ]") for verb in ("go", "run", "walk", "fly", "row")
    )
    divided = Pieces.learn(rows, " ").divide(rows[0]["actions"], rows[0]["instruction"])
    assert divided == ["[", "IN:GET_WAY", "St", ".", "Ives", "]"]


@pytest.mark.parametrize(
    ("texts", "good", "bad"),
    [
        (['{"a": 1}', "[]"], ['{"b": ":)"}'], ['{"a": }', '{"a": NaN}', "{'a': 1}", "", "[" * 5000]),
        (["f ( g [ x ] )"], ["( ) [ ]", "x }"], ["f ( x", ") (", "( [ ) ]"]),
        (['say(":)")'], ['say("((")'], ['say(")', 'say("a"']),
        (["[A smile :) ]", "[B ( ]"], ["[A ) ]"], ["[A"]),
        (["walk walk"], ["( walk", '"'], []),
    ],
)
def test_the_form_is_what_all_training_answers_share(texts, good, bad):
    form = Form.from_dict(Form.learn(texts).to_dict())
    assert [text for text in texts + good + bad if not form.accepts(text)] == bad


@pytest.mark.parametrize("text", ['{"a": [-1.5, {"b\\"": "}"}], "c": {}}', 'f(g["\\")"], {x})'])
def test_every_start_of_a_good_answer_can_be_ended(text):
    form = Form.learn([text])
    for length in range(len(text) + 1):
        assert form.accepts(text[:length] + form.ending(text[:length]))
    assert form.ending(text + "]") is None
