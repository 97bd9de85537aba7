"""An answer as text and as a list of actions. `separator.join(actions)` gives the text back."""

import re


def divide(text: str, separator: str = " ") -> list[str]:
    """Cut at each separator between two visible characters, so that line breaks and indentation survive.

    Joining loses only doubled spaces within a line, and white space at either end.
    """
    pattern = re.escape(separator).replace(" ", " +")
    return re.split(rf"(?<=\S){pattern}(?=\S)", text.strip()) if text.strip() else []


def same_text(one: str, other: str) -> bool:
    """Exact match, which forgives runs of white space and nothing else."""
    return one.split() == other.split()
