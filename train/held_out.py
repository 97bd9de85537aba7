"""Rows of `train` on which a good method and a bad one differ. An ordinary `dev` is easy for both."""

from collections.abc import Sequence

from modeling_demogen.records import Record

LONGEST_SHARE = 0.05
MOST_ROWS = 256


def hard_rows(rows: Sequence[Record], seed: int) -> set[int]:
    """The numbers of the rows with the longest answers."""
    by_length = sorted(range(len(rows)), key=lambda number: -len(" ".join(rows[number]["actions"])))
    return set(by_length[: min(MOST_ROWS, int(LONGEST_SHARE * len(rows)))])
