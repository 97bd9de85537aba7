"""A user's examples of a new phrase: checking them, and reading their actions in the bundle's spelling."""

import re
import reprlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from .answers import divide
from .records import MAX_ACTIONS, InputError, Record, clean_instruction, fold, located
from .rules import Actions, is_symbols, listed

_WORD_BREAK = re.compile(r"[\s_-]+")


class Example(NamedTuple):
    place: str  # for errors
    instruction: str  # clean
    actions: Actions
    record: Record
    as_written: bool = False  # no action is another spelling of a known one


def read_example(place: str, record: object, separator: str = " ") -> Example:
    """Its actions may include symbols that training never had: only a rule will ever write them."""
    with located(place):
        if not isinstance(record, Mapping):
            raise InputError(f"an example needs an instruction and actions, not {reprlib.repr(record)}")
        instruction, actions = clean_instruction(record.get("instruction")), record.get("actions")
        if actions is None:
            raise InputError("the actions are missing")
        if not is_symbols(actions := divide(actions, separator) if isinstance(actions, str) else actions):
            raise InputError(f"the actions must be a list of text, not {reprlib.repr(actions)}")
        if len(actions) > MAX_ACTIONS:
            raise InputError(f"there are {len(actions)} actions; the limit is {MAX_ACTIONS}")
        return Example(place, instruction, tuple(actions), dict(record))


def respelt(example: Example, known: Collection[str]) -> Example:
    """With each known action in the bundle's own spelling. Any other would be taught as a new action."""
    actions = _in_known_spelling(example.actions, known)
    for new in (action for action in actions if action not in known):
        parts = _in_known_spelling(_WORD_BREAK.split(new), known)
        alike = [action for action in sorted(known) if _letters(action) == _letters(new) != ""]
        if meant := alike or (parts if all(part in known for part in parts) else []):
            raise InputError(
                f"{example.place}: the model has no action {new!r}, but it has {listed(meant)}; "
                "write that, or give --keep-action-case if the action is new"
            )
    return example._replace(actions=tuple(actions))


def _in_known_spelling(written: Sequence[str], known: Collection[str]) -> list[str]:
    """Mend the letter case, and rejoin an action of several words that was divided at its spaces."""
    spellings = defaultdict(list)
    for action in known:
        spellings[fold(action)].append(action)
    most_words = max((action.count(" ") + 1 for action in spellings), default=1)
    actions, start = [], 0
    while start < len(written):
        action, length = written[start], 1
        for count in range(1, min(most_words, len(written) - start) + 1):
            run = written[start : start + count]
            found = spellings.get(fold(" ".join(run)), [])
            if len(found) == 1 and (count == 1 or not all(fold(part) in spellings for part in run)):
                action, length = found[0], count
        actions.append(action)
        start += length
    return actions


def _letters(action: str) -> str:
    return _WORD_BREAK.sub("", fold(action))
