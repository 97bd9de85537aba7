"""What the cards of models, adapters and data sets share."""

import re

ANY_SOURCE = "PATH_OR_HUB_ID"  # where a card names its own repository, until it is pushed


def one_line(text: str) -> str:
    return " ".join(text.split())


def plain_text(text: str) -> str:
    """Text that Markdown shows as it is. An underscore inside a word, as in test_a, marks nothing."""
    marks = r"[\\`*\[\]<>#|&!~$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(marks, lambda mark: f"&#{ord(mark[0])};", one_line(text))
