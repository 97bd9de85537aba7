"""Rules and their induction, with no model."""

from itertools import chain, combinations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modeling_demogen import InputError
from modeling_demogen.rules import (
    Pair,
    Rule,
    disagreements,
    explain,
    explain_most,
    ranked_rules,
    take_phrases,
)
from modeling_demogen.teaching import Usage, lesson_from

SYMBOLS = "abc"
SETS = [subset for size in (1, 2, 3) for subset in combinations(SYMBOLS, size)]
seeded = settings(derandomize=True, deadline=None, max_examples=60)


def sequences(longest):
    return list(chain.from_iterable(product(SYMBOLS, repeat=length) for length in range(longest + 1)))


# Every rule that adds one or two actions.
RULES = [
    Rule("x", wraps, added[:cut], added[cut:], early)
    for wraps, added, early in product(SETS, sequences(2)[1:], (False, True))
    for cut in range(early, len(added) + 1)
]
rules = st.sampled_from(RULES)
answers = st.lists(st.lists(st.sampled_from(SYMBOLS), max_size=7).map(tuple), min_size=1, max_size=3)


def pairs_of(rule, plains):
    return [Pair(tuple(plain), tuple(rule.apply(plain))) for plain in plains]


def test_a_prefix_goes_before_the_action_or_before_its_lead_up():
    assert "".join(Rule("x", ("a",), ("<",), (">",)).apply("bcaab")) == "bc<a><a>b"
    assert "".join(Rule("x", ("a",), ("<",), (">",), early=True).apply("bcaab")) == "<bca><a>b"


@seeded
@given(rules, answers)
def test_induction_finds_just_the_rules_that_trying_all_of_them_finds(rule, plains):
    pairs = pairs_of(rule, [*plains, rule.wraps])
    present = {action for pair in pairs for action in pair.plain}
    tried = {
        (other.prefix, other.suffix, other.early, frozenset(other.wraps) & present)
        for other in RULES
        if pairs_of(other, [pair.plain for pair in pairs]) == pairs
    }
    fits = explain(pairs)
    assert {fit[:4] for fit in fits if len(fit.prefix + fit.suffix) <= 2} == tried
    for found in ranked_rules("x", fits, [frozenset("ab")], SYMBOLS):
        assert pairs_of(found, [pair.plain for pair in pairs]) == pairs


@seeded
@given(rules, st.data())
def test_rules_that_ever_disagree_do_so_on_two_actions(rule, data):
    rival = data.draw(st.sampled_from([other for other in RULES if other.wraps == rule.wraps]) | rules)
    ever = any(rule.apply(answer) != rival.apply(answer) for answer in sequences(4))
    assert any(disagreements(rule, rival, SYMBOLS)) == ever


@seeded
@given(rules)
def test_following_the_advice_leads_to_the_true_rule(rule):
    pairs = pairs_of(rule, [rule.wraps[:1]])
    for _ in range(8):
        lesson = lesson_from("x", explain(pairs), pairs, Usage(), SYMBOLS)
        if not lesson.rivals:
            break
        pairs += pairs_of(rule, [lesson.rivals[0].decided_by])
    assert not lesson.rivals
    assert pairs_of(lesson.rule, sequences(3)) == pairs_of(rule, sequences(3))


def test_a_trained_set_is_preferred_only_where_it_agrees():
    usage = Usage(wrapping={"old": {"wraps": ["a", "b"], "spares": ["c"]}})
    for plain, wraps in (("aca", ("a", "b")), ("aba", ("a",))):
        pairs = pairs_of(Rule("x", ("a",), (), ("z",)), [plain + "a"])
        assert lesson_from("x", explain(pairs), pairs, usage, SYMBOLS).rule.wraps == wraps


def test_a_wrong_plain_answer_defeats_the_strict_search_but_not_the_tolerant_one():
    good = pairs_of(Rule("x", ("a",), ("z",), ()), ["aba", "ca", "aa"])
    pairs = [Pair(("a",), ("a", "b")), *good]
    assert explain(pairs) == []
    assert explain_most(pairs) == (explain(good), good)


def test_long_answers_with_many_kinds_of_action():
    plain = [str(number % 80) for number in range(400)]
    rule = Rule("x", tuple(sorted(set(plain[::2]))), ("z",), ())
    assert ranked_rules("x", explain(pairs_of(rule, [plain])), [], plain)[0].apply(plain) == rule.apply(plain)


def test_phrases_are_whole_words_and_the_longest_goes_first():
    short, long = (Rule(phrase, ("a",), ("z",), ()) for phrase in ("fast", "very fast"))
    assert take_phrases("eat breakfast very fast", [short, long]) == ("eat breakfast", [long])
    assert take_phrases("fast fast go very fast", [short, long]) == ("go", [short, long])


@pytest.mark.parametrize("change", [{"wraps": "a"}, {"prefix": [1]}, {"early": None}, {"phrase": " "}])
def test_a_stored_rule_is_checked(change):
    assert Rule.from_dict(RULES[0].to_dict()) == RULES[0]
    with pytest.raises(InputError):
        Rule.from_dict(RULES[0].to_dict() | change)
