"""Actions as users write them: a list, the JSON text of one, or one delimited string."""

import json
import reprlib
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from modeling_demogen.records import MAX_ACTIONS, MAX_CHARACTERS, InputError

SEPARATORS = ",;|\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}\N{ARABIC COMMA}"


def decode_list(actions: object, separator: str | None) -> object:
    """Turn the JSON text of a list, as in a CSV cell, into the list. Anything else is returned as it is."""
    if not isinstance(actions, str) or not actions.lstrip().startswith("["):
        return actions
    try:
        return json.loads(actions)
    except (ValueError, RecursionError):
        if separator is not None:
            return actions
        raise InputError(
            f"the actions {reprlib.repr(actions)} begin like a list but are not JSON; write them as "
            '["a", "b"], or give --action-separator if the bracket is part of a symbol'
        ) from None


def clean_actions(actions: object, separator: str) -> list[str]:
    """The symbols in the user's spelling, with the spacing evened out. A separator of " " is any space."""
    if actions is None or (isinstance(actions, str) and not actions.strip()):
        raise InputError("the actions are missing")
    symbols: Sequence[object]
    if isinstance(actions, str):
        symbols = actions.split(None if separator == " " else separator)
    elif isinstance(actions, list):
        symbols = actions
    else:
        symbols = [actions]
    if len(symbols) > MAX_ACTIONS:
        raise InputError(f"there are {len(symbols)} actions; the limit is {MAX_ACTIONS}")
    cleaned = [_clean_text(symbol) if isinstance(symbol, str) else _number(symbol) for symbol in symbols]
    if "" in cleaned:
        raise InputError(f"action {cleaned.index('') + 1} of {reprlib.repr(actions)} is empty")
    return cleaned


@lru_cache(maxsize=1 << 12)
def _clean_text(symbol: str) -> str:
    if len(symbol) > MAX_CHARACTERS:
        raise InputError(f"an action has {len(symbol)} characters; the limit is {MAX_CHARACTERS}")
    return " ".join(unicodedata.normalize("NFC", symbol).split())


def _number(symbol: object) -> str:
    if isinstance(symbol, bool) or not isinstance(symbol, int | float) or symbol % 1 != 0:
        raise InputError(f"an action must be text or a whole number, not {reprlib.repr(symbol)}")
    return str(int(symbol))
