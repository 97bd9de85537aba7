"""What a user's answers are: texts, lists of actions, or lists of accepted texts."""

import json
import re
import reprlib
from collections.abc import Collection, Iterator, Sequence

from demogen.datasets_scripts.importing.layout import Layout, listed
from modeling_demogen.answers import divide
from modeling_demogen.records import MAX_ACTIONS, MAX_CHARACTERS, InputError, Record, located

Answer = str | list[str]

_LIST_MARKS = (
    ", ",
    ",",
    "; ",
    ";",
    " | ",
    "|",
    "\uff0c",
    "\u3001",
    "\u060c ",
)  # the last are Chinese and Arabic
_PHRASE = re.compile(r"[^][(){}<>\",;|\n]+(\([^(),]*\))?")  # "turn left" or "move(2)"
_PHRASE_WORDS = 4
_FEW, _MOST_PHRASES = 16, 512  # so few phrases need not recur, and so many are no small set
_LIST, _JSON, _PRINTED = (False, False), (False, True), (True, False)
_SAMPLE = 20_000


class AnswerForm:
    """Sees every answer of a data set, settles what they are, and then gives each as it is stored."""

    def __init__(self, layout: Layout) -> None:
        if layout.action_separator == "":
            raise InputError('--action-separator must not be empty; " " divides at spaces')
        if layout.action_separator is not None and layout.answers not in (None, "actions"):
            raise InputError(f"--action-separator does not go with --answers {layout.answers}")
        self._layout = layout
        self._sample: dict[Answer | tuple[str, ...], str] = {}  # distinct answers, and where each stands
        self._forms: set[tuple[bool, bool]] = set()  # whether a cell is text, and whether its answer is
        self.kind: str | None = layout.answers or ("actions" if layout.action_separator else None)
        self.separator: str | None = None  # None leaves it to the stored lists
        self.notes: list[str] = []

    def see(self, place: str, cell: object, is_evidence: bool = True) -> None:
        """Only rows that are evidence, which are train's, decide how answers are divided."""
        answer = self._read(cell)
        self._forms.add((not isinstance(cell, dict | list), isinstance(answer, str)))
        if is_evidence and len(self._sample) < _SAMPLE:
            self._sample.setdefault(answer if isinstance(answer, str) else tuple(answer), place)

    def settle(self) -> None:
        texts = [answer for answer in self._sample if isinstance(answer, str)]
        lists = {answer: place for answer, place in self._sample.items() if isinstance(answer, tuple)}
        if self.kind is None and (
            self._forms == {_PRINTED} or (_LIST in self._forms and _JSON not in self._forms)
        ):
            self.kind = self._kind_of_lists(lists)
        self.kind = self.kind or "text"
        if self._layout.action_separator is None and (self.kind != "actions" or texts):
            self.separator = " " if self._layout.answers == "text" else self._separator_of(texts)

    def stored(self, cell: object) -> Record:
        """The columns `actions`, and `accepted` if there are alternatives."""
        answer = _as_text(cell) if self.kind == "text" else self._read(cell)
        if self.kind == "actions":
            if isinstance(answer, str):
                given = self._layout.action_separator
                answer = split_at(answer, given) if given else divide(answer, self.separator or " ")
            return {"actions": _within_limits(answer)}
        texts = [answer] if isinstance(answer, str) else answer
        if not texts:
            raise InputError("the list of accepted answers is empty")
        for text in texts:
            _within_limits(divide(text, self.separator or " "))
        return {"actions": texts[0]} | ({"accepted": texts} if self.kind == "accepted" else {})

    def _read(self, cell: object) -> Answer:
        if cell is None or (isinstance(cell, str) and not cell.strip()):
            raise InputError("the actions are missing")
        if self._layout.answers != "text":
            cell = listed("actions", cell, is_certain=self._layout.answers is not None)
        if isinstance(cell, list) and self._layout.answers != "text":
            if self.kind == "accepted" or not any(isinstance(each, dict | list) for each in cell):
                return [self._item(number, each) for number, each in enumerate(cell, 1)]
            if self.kind == "actions" or all(isinstance(each, list) for each in cell):
                raise InputError(
                    f"the answer {reprlib.repr(cell)} is a nested list; give --answers text to keep it as "
                    "JSON, or --answers accepted if any one of its members is right"
                )
        return _as_text(cell)

    def _item(self, number: int, item: object) -> str:
        if isinstance(item, list) and all(isinstance(each, str) for each in item):
            item = " ".join(item)
        if item is None or not (text := _as_text(item)).strip():
            raise InputError(f"item {number} of the answer is empty")
        return text

    def _kind_of_lists(self, lists: dict[tuple[str, ...], str]) -> str:
        items = [item for each in lists for item in set(each)]
        spaced = sum(len(item.split()) > 1 for item in items)
        if spaced and all(len(each) == 1 for each in lists):
            self.notes.append("each list's one text is the answer; --answers actions makes it one action")
            return "accepted"
        # Actions recur in other company, whereas an alternative keeps to its own list.
        recurring = len(items) - len(set(items))
        is_sure = 2 * recurring >= len(items) or (not spaced and (recurring or max(map(len, lists)) < 2))
        is_likely = spaced < len(items) and (_are_phrases(items) or (not spaced and len(lists) < _FEW))
        if is_sure and _PRINTED not in self._forms:
            return "actions"
        if is_sure or is_likely:
            self.notes.append(
                "each list was read as a sequence of actions; --answers text or accepted changes that"
            )
            return "actions"
        example = max(lists, key=lambda each: len(each) > 1)
        raise InputError(
            f"{lists[example]}: the list {reprlib.repr(list(example))} could mean two things; give --answers "
            "actions if it is a sequence of actions, or --answers accepted if any one of its texts is right"
        )

    def _separator_of(self, texts: Sequence[str]) -> str:
        """A space, unless the texts are plainly lists of a few phrases, such as "take, rinse, put down"."""
        for mark in _LIST_MARKS:
            marked = sum(mark in text for text in texts)
            if not marked or marked < sum(mark not in text and " " in text for text in texts):
                continue
            if _are_phrases([phrase for text in texts for phrase in divide(text, mark)]):
                self.notes.append(
                    f"actions were divided at {mark.strip()!r}; --action-separator changes that"
                )
                return mark
            if _are_phrases([phrase.strip() for text in texts for phrase in text.split(mark.strip())]):
                self.notes.append(
                    f"the answers are kept as text, as the spacing around {mark.strip()!r} varies; "
                    f'if they are lists of actions, give --action-separator "{mark.strip()}"'
                )
                break
        return " "


def _are_phrases(items: Collection[str]) -> bool:
    distinct = set(items)
    return len(distinct) <= min(max(_FEW, len(items) // 4), _MOST_PHRASES) and all(
        _PHRASE.fullmatch(item) and len(set(item.split())) == len(item.split()) <= _PHRASE_WORDS
        for item in distinct
    )


def split_at(text: str, separator: str) -> list[str]:
    """The actions between separators, without the spaces around them. A separator of " " is any space."""
    actions = [" ".join(part.split()) for part in text.split(None if separator == " " else separator)]
    if "" in actions:
        raise InputError(f"action {actions.index('') + 1} of {reprlib.repr(text)} is empty")
    return _within_limits(actions)


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return str(value)
    try:
        is_whole = isinstance(value, float) and value.is_integer()  # data frames write 2 as 2.0
        return json.dumps(int(value) if is_whole else value, ensure_ascii=False, allow_nan=False)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise InputError(f"an answer must be text, a list or JSON, not {reprlib.repr(value)}") from None


def _within_limits(actions: list[str]) -> list[str]:
    if len(actions) > MAX_ACTIONS:
        raise InputError(f"there are {len(actions)} actions; the limit is {MAX_ACTIONS}")
    if (longest := max(map(len, actions), default=0)) > MAX_CHARACTERS:
        raise InputError(f"an action has {longest} characters; the limit is {MAX_CHARACTERS}")
    return actions


def read_actions(rows: Sequence[tuple[str, Record]], layout: Layout) -> Iterator[list[str]]:
    """The actions of a few rows, each given with its place, as a data set of them would hand them out."""
    form = AnswerForm(layout)
    for place, row in rows:
        with located(place):
            form.see(place, layout.cell(row, "actions"))
    form.settle()
    for place, row in rows:
        with located(place):
            answer = form.stored(layout.cell(row, "actions"))["actions"]
        yield divide(answer, form.separator or " ") if isinstance(answer, str) else answer
