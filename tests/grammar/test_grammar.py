import json
import random

import pytest

from demogen.train.grammar import derivations
from modeling_demogen.grammar_parser import MOST_WORDS
from modeling_demogen.parts import DRAFT_WEIGHT, Query
from modeling_demogen.propose_grammar import GRAMMAR_FILE, GrammarPart
from modeling_demogen.records import InputError
from tests.grammar.languages import Language, answers, fitted, rows_of, votes

NOUNS = ["cat", "dog", "box", "cup", "hat", "bed"]
RARE_NOUNS = ["zebra", "kettle", "piano", "lamp", "otter", "wagon", "quilt", "flute"]


def sentence(dice, depth, nouns=NOUNS):
    """Only the object has places, and each place modifies the noun before it."""

    def phrase(depth):
        noun = dice.choice(nouns)
        if not depth:
            return f"the {noun}", noun
        place, (words, answer) = dice.choice(["on", "near"]), phrase(depth - 1)
        return f"the {noun} {place} {words}", f"{noun} ( {place} = {answer} )"

    (subject, agent), (thing, theme) = phrase(0), phrase(depth)
    said, verb = dice.choice([("saw", "see"), ("took", "take"), ("found", "find")])
    return f"{subject.capitalize()} {said} {thing}.", f"{verb} ( who = {agent} , what = {theme} )"


@pytest.fixture(scope="module")
def english():
    dice = random.Random(0)
    rare = [(f"The cat saw the {noun}.", f"see ( who = cat , what = {noun} )") for noun in RARE_NOUNS]
    rows = rows_of(*(sentence(dice, dice.choice([0, 1, 2])) for _ in range(200)), *rare)
    return fitted(rows, rows_of(*(sentence(dice, 1) for _ in range(20))))


@pytest.mark.parametrize("seed", range(4))
def test_a_drawn_grammar_is_learned_from_short_rows_and_answers_long_ones(seed):
    language = Language(seed)
    part, long = fitted(language.rows(200, [1, 2, 3]), language.rows(20, [2])), language.rows(20, [5, 7])
    assert answers(part, long) == [row["actions"] for row in long]
    assert part.held_out_accuracy == 1


def test_renaming_every_word_and_symbol_changes_no_vote():
    language = Language(4)
    train, queries = language.rows(60, [1, 2]), language.rows(20, [2, 4])

    def renamed(tokens):
        return [f"n{token[::-1]}" if token.isalnum() else token for token in tokens]

    def renamed_rows(rows):
        return rows_of(
            *((" ".join(renamed(r["instruction"].split())), " ".join(renamed(r["actions"]))) for r in rows)
        )

    before = votes(fitted(train), *(row["instruction"] for row in queries))
    after = votes(fitted(renamed_rows(train)), *(row["instruction"] for row in renamed_rows(queries)))
    assert all(before)
    assert [[(renamed(v.actions), pytest.approx(v.weight)) for v in found] for found in before] == [
        [(v.actions, v.weight) for v in found] for found in after
    ]


def test_a_dozen_examples_teach_operators_and_their_precedence():
    part = fitted(
        rows_of(
            *(("mo", "R"), ("ki", "G"), ("su", "B"), ("ze", "Y")),
            *(("mo tal", "R R R"), ("su tal", "B B B"), ("su ben ki", "B G B"), ("ki ben mo", "G R G")),
            *(
                ("su ro ki", "G B"),
                ("mo ro su", "B R"),
                ("su tal ro ki", "G B B B"),
                ("su ro ki tal", "G G G B"),
            ),
            *(("ki ro mo ben su", "R B R G"), ("ki ben mo ro su", "B G R G")),
        )
    )
    rows = rows_of(
        ("ze tal", "Y Y Y"), ("ze ben ki ro mo tal", "R R R Y G Y"), ("ze ro ze ben su", "Y B Y Y")
    )
    assert answers(part, rows) == [row["actions"] for row in rows]


def test_phrases_nest_deeper_and_stand_in_new_places_and_an_unknown_word_is_copied(english):
    rows = rows_of(
        *(sentence(random.Random(depth), depth) for depth in (3, 6, 12)),
        ("The cat on the bed saw the dog.", "see ( who = cat ( on = bed ) , what = dog )"),
        ("The Wombat took the cup near the spade.", "take ( who = Wombat , what = cup ( near = spade ) )"),
    )
    assert answers(english, rows) == [row["actions"] for row in rows]


def test_the_supports_are_the_derivations_pieces(english):
    query = Query({"instruction": "The cat saw the cup on the bed."})
    [supports], [[vote]] = english.propose([query], [], None), english.compose([query], [], [])
    pieces = {support["instruction"]: " ".join(support["actions"]) for support in supports}
    assert pieces["saw"] == "see"
    assert "cup ( on = bed )" in pieces.values()
    assert query["instruction"] not in pieces
    nodes = [vote.evidence["derivation"]]
    assert (nodes[0]["instruction"], nodes[0]["actions"]) == (query["instruction"], vote.actions)
    for node in nodes:
        nodes += node["parts"]
        for part in node["parts"]:
            assert part["instruction"] in node["instruction"]
            assert " ".join(part["actions"]) in " ".join(node["actions"])
    assert {node["instruction"] for node in nodes[1:]} == pieces.keys()


def test_a_sound_parse_outweighs_any_draft_and_one_that_skips_words_does_not(english):
    sound, strained = votes(english, "The cat saw the cup on the bed.", "The cat saw took found the cup.")
    assert sound[0].weight > 2 * DRAFT_WEIGHT
    assert strained[0].weight < DRAFT_WEIGHT


def test_a_hopeless_or_overlong_query_gets_no_vote():
    part = fitted(rows_of(*((f"{a} {b}", f"{b.upper()} {a.upper()}") for a in "abc" for b in "xyz")))
    assert votes(part, "a y")[0][0].actions == ["Y", "A"]
    assert votes(part, "a y " * MOST_WORDS) == [[]]
    assert all(vote.weight < DRAFT_WEIGHT for vote in votes(part, "what is this")[0])


def test_samples_are_distinct_right_repeatable_and_longer_than_training(english):
    samples = english.sample(60, seed=1)
    assert samples == english.sample(60, seed=1) != english.sample(60, seed=2)
    assert len({row["instruction"] for row in samples}) == 60
    for row in samples:
        # The answer has the instruction's nouns and places in order, each inside the one before.
        named = [word for word in row["instruction"].split() if word in [*NOUNS, "on", "near"]]
        assert [piece for piece in row["actions"] if piece in named] == named
        assert ") (" not in " ".join(row["actions"])
    assert max(row["actions"].count("(") for row in samples) > 3


def test_it_is_saved_as_json_without_the_rare_words_that_it_only_copies(english, tmp_path):
    english.save(tmp_path)
    text = (tmp_path / GRAMMAR_FILE).read_text()
    assert not any(noun in text for noun in RARE_NOUNS)
    loaded, query = GrammarPart(), "The otter found the hat on the box."
    loaded.load(tmp_path)
    assert votes(loaded, query) == votes(english, query) != [[]]
    assert (loaded.held_rows(), loaded.sample(5, 0)) == (0, english.sample(5, 0))

    for damaged, message in (
        (json.dumps(json.loads(text) | {"format": 2}), "upgrade"),
        (text[:99], "damaged"),
    ):
        (tmp_path / GRAMMAR_FILE).write_text(damaged)
        with pytest.raises(InputError, match=message):
            GrammarPart().load(tmp_path)


def test_a_row_that_no_other_resembles_is_counted_as_held():
    dice = random.Random(0)
    rows = rows_of(*(sentence(dice, 0) for _ in range(60)), ("call ann at 555 0199", "dial ( home )"))
    assert fitted(rows).held_rows() == 1


def noise(count):
    dice = random.Random(0)
    return rows_of(
        *(
            (" ".join(dice.choices("abcdefgh", k=6)), " ".join(dice.choices("STUVWXYZ", k=6)))
            for _ in range(count)
        )
    )


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (noise(100), "do not compress"),
        (rows_of(*((f"go to {n % 5}", "step " * (n % 7 + 1)) for n in range(100))), "alone does not decide"),
        (rows_of(*((f"{n} " + "word " * 60, f"{n}") for n in range(10))), "over 48 words"),
    ],
)
def test_it_steps_aside_where_no_grammar_fits(rows, reason):
    part, query = fitted(rows), Query(rows[0])
    assert reason in part.aside
    assert part.propose([query], [], None) == part.compose([query], [], []) == [[]]
    assert (part.sample(10, 0), part.held_out_accuracy, part.held_rows(), part.priors) == ([], 0, 0, [])


def test_ten_times_the_rows_take_under_twelve_times_the_steps(monkeypatch):
    spent, spend = [], derivations.Budget.spend
    monkeypatch.setattr(
        derivations.Budget, "spend", lambda budget, steps: (spent.append(steps), spend(budget, steps))
    )

    def steps(count):
        spent.clear()
        language = Language(1)
        fitted(language.rows(count, [1, 2]), language.rows(30, [2]))
        return sum(spent)

    assert 0 < steps(400) < 12 * steps(40)


@pytest.mark.parametrize("seed", range(3))
def test_a_word_that_training_has_beside_only_one_partner_still_acts_on_the_others(seed):
    """Held-out rows cannot tell "very X1 -> X1 X1" from "very -> UP UP" with a rule that drops "up"."""
    phrases = {
        f"{verb} {very} {way}".replace("  ", " "): [way.upper()] * (1 + bool(very)) + [verb.upper()]
        for verb in ("hop", "run", "sit")
        for very in ("", "very")
        for way in ("up", "down")
    } | {verb: [verb.upper()] for verb in ("hop", "run", "sit")}
    pairs = {f"{a} then {b}": phrases[a] + phrases[b] for a in phrases for b in phrases} | phrases
    rows = [{"instruction": text, "actions": actions} for text, actions in pairs.items()]
    random.Random(seed).shuffle(rows)
    new = [row for row in rows if "very down" in row["instruction"]]
    known = [row for row in rows if row not in new]
    assert answers(fitted(known[30:], known[:30]), new) == [row["actions"] for row in new]
