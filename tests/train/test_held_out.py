from collections import Counter

import pytest

from demogen.train.held_out import hard_rows
from tests.grammar.languages import Language, rows_of


@pytest.mark.parametrize("seed", range(5))
def test_hard_rows_are_long_or_new_and_leave_every_word_its_examples(seed):
    rows = Language(seed).rows(600, [1, 2, 3])
    rows += [*rows[:200], *rows_of(("unique " * 40, "ONLY " * 40))]
    hard = hard_rows(rows, seed)
    assert hard == hard_rows(rows, seed)
    assert 40 < len(hard) <= 80
    held, rest = ([row for at, row in enumerate(rows) if (at in hard) == side] for side in (True, False))
    assert not {row["instruction"] for row in held} & {row["instruction"] for row in rest}
    assert Counter(word for row in rows for word in row["instruction"].split()).keys() == {
        word for row in rest for word in row["instruction"].split()
    }

    def size(row):
        return len(row["instruction"].split()) + len(row["actions"])

    longest_left = max(map(size, rest[:-1]))
    assert sum(size(row) >= longest_left for row in held) >= 30
    texts = " | ".join(row["instruction"] for row in rest)
    short = [row["instruction"].split() for row in held if size(row) < longest_left]
    assert (
        sum(any(" ".join(words[at : at + 6]) not in texts for at in range(len(words))) for words in short)
        >= 10
    )


def test_tiny_data_keeps_all_its_rows():
    assert hard_rows(Language(0).rows(19, [1, 2]), 0) == hard_rows([], 0) == set()
