"""A chat template may print today's date. A prompt must be the same on whichever day it is written."""

import json
from datetime import datetime
from typing import Any

_DAY = datetime(2024, 7, 26)  # which LLaMA's templates print when they have no clock
_FIELDS = {f"%{code}": _DAY.strftime(f"%{code}") for code in "aAbBcCdDeFGHIjmMpRSTuUVwWxXyYzZ"}
_FIELDS |= {f"%-{code}": str(int(_FIELDS[f"%{code}"])) for code in "dHIjmMS"}
# `transformers` hands a template only plain data, never a function, so a macro hides its clock.
# Jinja drops the newline after the last tag.
_CLOCK = (
    "{% macro strftime_now(format) %}{% for piece in format.split('%%') %}{{ '' if loop.first else '%' }}"
    + "{{ piece"
    + "".join(f" | replace('{code}', {json.dumps(value)})" for code, value in _FIELDS.items())
    + " }}{% endfor %}{% endmacro %}\n"
)


def template_with_fixed_date(tokenizer: Any) -> str:
    """For the `chat_template` argument of `apply_chat_template`."""
    return _CLOCK + tokenizer.get_chat_template()
