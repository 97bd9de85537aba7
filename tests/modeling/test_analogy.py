import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from demogen.train.calibration import fit_line
from demogen.train.composer import weigh_voters
from demogen.train.made_up import made_up_squares
from modeling_demogen import SupportSettings, analogy
from modeling_demogen.analogy import COMPOSER, DRAFT, REWRITES, Ballot, rewrite, rewritten_squares, tally
from modeling_demogen.episodes import END, FIRST_ID, NO_TOKENS, Episode, collate
from modeling_demogen.parts import Draft
from modeling_demogen.squares import find_squares, rank_by_analogy
from tests.helpers import random_model
from tests.modeling.toy import HELD_OUT, PROCESSOR, TRAIN, learn, meaning


def ranked(votes):
    return [
        (vote.actions, vote.weight) for vote in sorted(votes, key=lambda vote: -vote.weight) if vote.weight
    ]


def solved(instruction):
    return PROCESSOR.encode({"instruction": instruction, "actions": meaning(instruction)})


@pytest.fixture(scope="module")
def bootstrap():
    model = random_model("bootstrap", PROCESSOR)
    model.familiarity = learn()
    return model


@pytest.fixture(scope="module")
def supported(bootstrap):
    """Queries with the supports that analogy proposes, solved by the language's own rules."""
    generator = random_model("generator", PROCESSOR)

    def supported(instructions):
        queries = [PROCESSOR.encode_query({"instruction": text}) for text in instructions]
        ranking = rank_by_analogy(generator, bootstrap, queries, SupportSettings(), 0)
        texts = [[PROCESSOR.decode_words(one.words) for one in found] for found in ranking]
        return [
            replace(query, supports=tuple(solved(text) for text in found if text in TRAIN))
            for query, found in zip(queries, texts, strict=True)
        ], texts

    return supported


@pytest.mark.parametrize("reason", HELD_OUT)
def test_squares_of_familiar_supports_determine_a_held_out_answer(bootstrap, supported, reason):
    instructions = HELD_OUT[reason][::3]
    queries, texts = supported(instructions)
    assert not [one for found in texts for one in found if any(one in held for held in HELD_OUT.values())]

    weights = {"renamed": 3, "spliced": 2, "replaced": 1}
    for instruction, query, proposed in zip(instructions, queries, texts, strict=True):
        supports = [{"actions": meaning(text)} for text in proposed if text in TRAIN]
        ballots = list(rewritten_squares(find_squares(bootstrap, query), supports, weights))
        assert ranked(tally(ballots, supports, Draft([]), weights))[0][0] == meaning(instruction)


def test_a_familiar_query_gets_squares_to_train_on_whatever_its_batch(bootstrap, supported):
    instructions = [text for text in TRAIN if len(text.split()) > 2][::25]
    queries, texts = supported(instructions)
    assert all(find_squares(bootstrap, query) for query in queries)
    assert supported(instructions[3:4])[1] == texts[3:4]


@pytest.mark.parametrize(
    ("supports", "squares"),
    [
        (["step", "hop twice", "wave left", "step twice", "hop"], [(3, 4, 0)]),
        (["step twice", "hop", "wave"], []),
        ([], []),
    ],
)
def test_squares_are_found_among_given_supports(bootstrap, supports, squares):
    query = replace(solved("hop twice"), supports=tuple(map(solved, supports)))
    assert find_squares(bootstrap, query) == squares


@pytest.mark.parametrize(
    ("name", "far", "first", "second", "answer"),
    [
        ("same", "ab", "ab", "cd", "cd"),
        ("renamed", "w", "j", "lwlw", "ljlj"),
        ("renamed", "wwa", "wwj", "wwala", "wwjlj"),
        ("renamed", "a-b-c", "c-b-a", "aabbcc", "ccbbaa"),
        ("renamed", "wa", "wx", "waa", "wxx"),
        ("replaced", "aa", "asas", "taaa", "tasasas"),
        ("replaced", "lw", "l", "lwlw", "ll"),
        ("spaced", "xaaz", "x-a-az", "xbbbz", "x-b-b-bz"),
        ("spaced", "aab", "-a-a-b", "aaccc", "-a-a-c-c-c"),
        ("spaced", "xa", "xa-", "xacc", "xa-c-c-"),
        ("spaced", "abb", "a-b-b-", "a", "a-"),
        ("spliced", "amz", "bbmz", "amyy", "bbmyy"),
    ],
)
def test_a_rewrite_completes_a_square_with_its_near_corners_in_either_order(name, far, first, second, answer):
    assert answer in rewrite(name, first, second, far)
    assert rewrite(name, first, second, far) == rewrite(name, second, first, far)


def test_a_change_to_one_clause_spares_the_same_symbol_in_another():
    assert rewrite("renamed", "wwlj", "wwrw", "wwlw") == ["wwrj"]


def test_no_rewrite_answers_a_square_that_it_does_not_explain():
    assert not [name for name in REWRITES if rewrite(name, "bcca", "cbab", "aabc")]


def square_of(*answers):
    corners = [Episode(NO_TOKENS, np.zeros((0, 0)), np.array([*tokens, END])) for tokens in answers]
    return replace(corners[0], supports=tuple(corners[1:]))


def test_each_square_has_one_vote_however_many_voters_agree_in_it():
    supports = [{"actions": [symbol]} for symbol in "abcde"]
    ballots = [Ballot(voter, ["x"], 1.0, (0, 1, 2)) for voter in (COMPOSER, "renamed", "spliced")]
    ballots += [Ballot(COMPOSER, ["y"], 1.0, square) for square in ((0, 1, 3), (0, 1, 4))]
    weights = {COMPOSER: 1.0, "renamed": 1.0, "spliced": 1.0, DRAFT: 1.0}
    votes = tally(ballots, supports, Draft(["z"]), weights)
    assert ranked(votes) == [(["y"], 2.0), (["x"], 1.0)]
    analogy = votes[0].evidence["analogy"]
    assert [square["actions"] for square in analogy["squares"]] == [["x"], ["y"], ["y"]]
    assert [vote["share"] for vote in analogy["votes"]] == [0.5, 0.25, 0.25]
    assert tally([], supports, Draft(["z"]), weights) == []


def test_a_voter_that_is_right_more_often_weighs_more():
    ballots = [[Ballot("same", ["a"], 1.0, ()), Ballot("spliced", ["ab"[i % 2]], 1.0, ())] for i in range(20)]
    weights = weigh_voters(["same", "spliced", "renamed"], ballots, [["a"]] * 20)
    assert weights["same"] > weights["spliced"] == weights["renamed"]


def composer_with(symbols):
    """The same weights, whatever the number of symbols."""
    return random_model("icl", PROCESSOR, architecture="composer", action_symbols=symbols, max_run=1).double()


def test_the_composers_cost_follows_the_episode_and_not_the_vocabulary():
    batch, costs = collate([square_of([3, 5, 5], [3, 4, 4], [3, 5], [3, 4])]), []
    for symbols in (8, 2000):
        with FlopCounterMode(display=False) as counter:
            composer_with(symbols)(**batch, loss_only=True)
        costs.append(counter.get_total_flops())
    assert costs[0] == costs[1]


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_the_composer_is_blind_to_the_names_of_actions_and_to_words(seed):
    random, model = np.random.default_rng(seed), composer_with(12)
    squares, names = made_up_squares(4, 12, random), FIRST_ID + random.permutation(12)
    plain = [square_of(*([FIRST_ID + symbol for symbol in one] for one in each)) for each in squares]
    renamed = [replace(square_of(*(names[one] for one in each)), words=np.array([5, 6])) for each in squares]
    torch.testing.assert_close(
        model(**collate(renamed)).loss, model(**collate(plain)).loss, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("symbols", [1, 2, 500])
def test_made_up_squares_keep_to_the_symbols_that_there_are(symbols):
    random = np.random.default_rng(0)
    squares = [square for _ in range(20) for square in made_up_squares(4, symbols, random)]
    assert {len(square) for square in squares} == {4}
    assert {symbol for square in squares for corner in square for symbol in corner} <= set(range(symbols))


def test_calibration_finds_the_true_line_and_survives_a_dev_set_with_no_error():
    random = np.random.default_rng(0)
    scores = random.normal(0, 4, 4000)
    is_right = random.random(4000) < 1 / (1 + np.exp(-(0.5 * scores - 1)))
    assert fit_line(scores, is_right) == pytest.approx([0.5, -1], abs=0.15)
    slope, offset = fit_line(abs(scores), [True] * 4000)
    assert 0 < slope < 20 and 0 < offset < 20


def test_a_square_whose_changes_only_add_outvotes_one_that_removes():
    supports = [{"actions": list(answer)} for answer in ("ab", "ac", "a", "dc", "d")]
    ballots = [Ballot(COMPOSER, ["removes"], 1.0, (0, 3, 4)), Ballot(COMPOSER, ["adds"], 0.8, (0, 1, 2))]
    assert ranked(tally(ballots, supports, Draft(["z"]), {COMPOSER: 1.0}))[0][0] == ["adds"]


def test_the_composer_cannot_change_the_verdict_of_a_square_that_is_not_open():
    rng, closed = random.Random(0), 0
    for _ in range(500):
        weights = {name: rng.uniform(0, 5) for name in (COMPOSER, *REWRITES)}
        own, *others = (Ballot(name, [rng.choice("aab")], rng.random(), (0, 1, 2)) for name in weights)
        if not analogy.is_open(others, weights):
            closed += 1
            assert analogy.verdict([own, *others], weights) == analogy.verdict(others, weights)
    assert closed > 50
