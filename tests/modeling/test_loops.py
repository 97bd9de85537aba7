import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demogen.llm_eval.spelling import Spelling
from modeling_demogen import BootstrapConfig, DemoGenProcessor, InputError
from modeling_demogen.schema import StateSchema

SYMBOLS = ["a", "b", "c"]
STRETCHES = st.lists(st.tuples(st.lists(st.sampled_from(SYMBOLS), max_size=6), st.integers(1, 7)), max_size=4)
QUICK = settings(max_examples=150, derandomize=True, deadline=None)
PROCESSOR = DemoGenProcessor.from_vocabularies(["go"], SYMBOLS, StateSchema(), max_run=4, max_loop=4)
PLAIN = DemoGenProcessor.from_vocabularies(["go"], SYMBOLS, StateSchema(), max_run=4)
SPELLING = Spelling(SYMBOLS, {}, repeats=True)


@QUICK
@given(STRETCHES)
def test_any_actions_come_back_from_their_loops(stretches):
    actions = [action for stretch, times in stretches for action in stretch * times]
    tokens = PROCESSOR.encode_actions(actions)
    assert PROCESSOR.decode_actions(tokens) == SPELLING.read(text := SPELLING.write(actions)) == actions
    assert len(tokens) <= len(PLAIN.encode_actions(actions))
    assert all(SPELLING.could_continue(text[:end]) for end in range(len(text)))


@QUICK
@given(
    st.lists(st.integers(0, BootstrapConfig(architecture="paper", **PROCESSOR.model_sizes()).vocab_size - 1))
)
def test_whatever_a_model_writes_reads_as_actions(tokens):
    assert set(PROCESSOR.decode_actions(tokens)) <= set(SYMBOLS)


@pytest.mark.parametrize(
    ("actions", "text"),
    [
        ("aaab", "a3 b"),
        ("aabaabaab", "( a2 b )3"),
        ("aabaabaac", "( a2 b )2 a2 c"),  # what follows a loop does not rotate it
        ("cbaabaabaac", "c b ( a2 b )2 a2 c"),
        ("ababcbcb", "( a b )2 ( c b )2"),
        ("abacabac", "( a b a c )2"),
    ],
)
def test_repeats_are_written_once(actions, text):
    assert SPELLING.write(actions) == text


@pytest.mark.parametrize("text", ["( a b", "a )2", "a0", "d2", "a999999", "( ( a99 )99 )99", "2"])
def test_text_that_is_no_answer_is_not_read(text):
    assert SPELLING.read(text) is None


@pytest.mark.parametrize("action", ["step2", "(", ")"])
def test_an_action_that_would_read_as_a_repeat_is_refused(action):
    assert Spelling([action], {}).read(action) == [action]
    with pytest.raises(InputError, match=r"--prompt\.rename"):
        Spelling([action], {}, repeats=True)


def test_loops_are_saved_and_an_older_release_would_refuse_them(tmp_path):
    PROCESSOR.save_pretrained(tmp_path)
    assert (
        DemoGenProcessor.from_pretrained(tmp_path).fingerprint()
        == PROCESSOR.fingerprint()
        != PLAIN.fingerprint()
    )
    versions = [
        BootstrapConfig(architecture="paper", **one.model_sizes()).format_version
        for one in (PLAIN, PROCESSOR)
    ]
    assert versions == [1, 2]


def test_a_model_that_follows_its_actions_refuses_loops():
    with pytest.raises(InputError, match="the architecture fast needs 1"):
        BootstrapConfig(**PROCESSOR.model_sizes())
