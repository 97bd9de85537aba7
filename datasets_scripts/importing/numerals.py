"""A state's values that read as numbers, and the attributes in which they are codes."""

import re
from collections import defaultdict

from modeling_demogen.records import POSITION, Entity, Value

_MOST_REMEMBERED = 1 << 16
_NEEDLESS = re.compile(r"^\+|\.0*$")  # data frames write 2 as 2.0


class Numerals:
    """Finds attributes such as a part number, where "007" and "7" both occur and are different things."""

    def __init__(self) -> None:
        self._spellings: dict[str, dict[Value, str]] = defaultdict(dict)
        self.codes: dict[str, tuple[str, str]] = {}  # for each such attribute, two that would merge

    def see(self, read: Entity, written: Entity) -> None:
        for name, value in read.items():
            if isinstance(value, str) or name in POSITION:
                continue
            spelling, earlier = _NEEDLESS.sub("", str(written[name])), self._spellings[name]
            if earlier.get(value, spelling) != spelling:
                self.codes.setdefault(name, (earlier[value], spelling))
            elif len(earlier) < _MOST_REMEMBERED:
                earlier[value] = spelling
