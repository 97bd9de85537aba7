"""A user's text, as it goes into a card."""

import re


def one_line(text: str) -> str:
    return " ".join(text.split())


def plain_text(text: str) -> str:
    """Text that Markdown shows as it is. An underscore inside a word, as in test_a, marks nothing."""
    marks = r"[\\`*\[\]<>#|&!~$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(marks, lambda mark: f"&#{ord(mark[0])};", one_line(text))
