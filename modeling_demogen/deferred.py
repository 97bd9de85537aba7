"""A record with fields that are costly to make, and that many callers never read."""

from collections.abc import Callable, Collection
from typing import Any

from .records import Record


class Deferred(dict[str, Any]):
    """A dict whose `late` fields are made when they are first read, alone or with the whole record.

    It is copied and pickled as a plain dict.
    """

    def __init__(self, fields: Record, late: Collection[str], make: Callable[[], Record]) -> None:
        super().__init__({name: value for name, value in fields.items() if name not in late})
        self._order, self._late, self._make = list(fields), late, make

    def _fill(self) -> None:
        if self._late:
            made = self._make()
            fields = dict(super().items()) | {name: made[name] for name in self._late}
            super().clear()
            super().update({name: fields[name] for name in self._order})
            self._late, self._make = (), dict  # which lets go of the model

    def __getitem__(self, name: str) -> Any:
        if name in self._late:
            self._fill()
        return super().__getitem__(name)

    def __contains__(self, name: object) -> bool:
        return name in self._late or super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __bool__(self) -> bool:
        return bool(self._late) or super().__len__() > 0

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


def _after_filling(name: str) -> Callable[..., Any]:
    def method(self: Deferred, *args: Any, **kwargs: Any) -> Any:
        for each in (self, *args):
            if isinstance(each, Deferred):
                each._fill()
        return getattr(dict, name)(self, *args, **kwargs)

    return method


for _name in (
    *("keys", "values", "items", "copy", "pop", "popitem", "setdefault", "update", "clear"),
    *("__iter__", "__reversed__", "__len__", "__repr__", "__eq__", "__ne__"),
    *("__or__", "__ror__", "__ior__", "__setitem__", "__delitem__"),
):
    setattr(Deferred, _name, _after_filling(_name))
