"""Examples that are packed: rows under a key, an object of columns, chat messages, lists of paraphrases."""

import reprlib
from typing import Any

from demogen.datasets_scripts.importing.layout import QueryLayout
from modeling_demogen.records import InputError, Record, without_repeats

_CHATS = ("messages", "conversations", "conversation", "prompt", "completion")
_ANSWERING = ("assistant", "gpt", "model", "bot")


def lists_of_rows(values: list[Any]) -> list[str]:
    """The keys under which a file's one JSON object has lists of objects."""
    held = values[0] if len(values) == 1 and isinstance(values[0], dict) else {}
    return [
        key for key, rows in held.items() if isinstance(rows, list) and rows and isinstance(rows[0], dict)
    ]


def rows_in(values: list[Any], layout: QueryLayout) -> list[Any]:
    """The rows among the values of a JSON file."""
    keys = lists_of_rows(values)
    if layout.field is not None and keys:
        if layout.field not in keys:
            raise InputError(f"there are no rows under {layout.field!r}; --field takes one of {keys}")
        return list(values[0][layout.field])
    if len(values) != 1 or not isinstance(whole := values[0], dict):
        return [row for value in values for row in (value if isinstance(value, list) else [value])]
    if name := layout.find(lowered := {key.lower(): cell for key, cell in whole.items()}, "instruction"):
        first = lowered.get(name)
        if isinstance(first, dict):  # as pandas writes columns
            return [
                {key: cells.get(n) for key, cells in whole.items() if isinstance(cells, dict)} for n in first
            ]
        columns = {key: cells for key, cells in whole.items() if isinstance(cells, list)}
        if isinstance(first, list) and len({len(cells) for cells in columns.values()}) == 1:
            return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
        if isinstance(first, list) and any(" " in str(cell) for cell in first):
            raise InputError(f"the columns differ in length: { {key: len(c) for key, c in columns.items()} }")
    asking = [
        key for key in keys if layout.find({n.lower(): c for n, c in whole[key][0].items()}, "instruction")
    ]
    if keys := asking or [key for key in keys if key not in _CHATS and not name]:
        if len(keys) > 1:
            raise InputError(f"there are several lists of rows; --field takes one of {keys}")
        return list(whole[keys[0]])
    if not name and whole and all(isinstance(row, dict) for row in whole.values()) and len(whole) > 1:
        return [{"id": key} | row for key, row in whole.items()]
    return [whole]


class Unpacker:
    """Makes a file's rows into records, each with one instruction."""

    def __init__(self, layout: QueryLayout) -> None:
        self.layout = layout
        self._lists_are: str | None = None

    def records(self, row: object) -> list[Record]:
        if not isinstance(row, dict):
            raise InputError(f"a row must be an object with named columns, not {reprlib.repr(row)}")
        record = self._from_chat(without_repeats((name.strip().lower(), cell) for name, cell in row.items()))
        name = self.layout.find(record, "instruction")
        texts = self.layout.words_or_text(record) if name else None
        if not name or not isinstance(texts, list) or not texts or self._kind(name, texts) == "words":
            return [record]
        ids = [
            {"id": f"{record['id']}/{n}"} if record.get("id") is not None else {} for n in range(len(texts))
        ]
        return [record | {name: text} | own for text, own in zip(texts, ids, strict=True)]

    def _kind(self, name: str, texts: list[str]) -> str:
        if self.layout.instructions or name.endswith(
            ("instructions", "paraphrases", "utterances", "questions")
        ):
            return self.layout.instructions or "paraphrases"
        spaced = sum(len(text.split()) > 1 for text in texts)
        kind = "words" if not spaced else "paraphrases" if spaced == len(texts) else None
        if len(texts) > 1 and (kind is None or kind != (self._lists_are or kind)):
            raise InputError(
                f"the list {reprlib.repr(texts)} could mean two things; give --instructions words if it is "
                "one instruction in parts, or --instructions paraphrases if each text is an instruction"
            )
        self._lists_are = kind if len(texts) > 1 else self._lists_are
        return kind or "words"

    def _from_chat(self, record: Record) -> Record:
        """The assistant's last turn is the answer, and the turns before it are the instruction."""
        chats = [name for name in _CHATS if _is_chat(record.get(name))]
        rest = {name: cell for name, cell in record.items() if name not in chats}
        if not chats or (self.layout.find(rest, "instruction") and self.layout.find(rest, "actions")):
            return record
        turns = [
            (str(t.get("role", t.get("from"))).lower(), _said(t)) for name in chats for t in record[name]
        ]
        system = [text for role, text in turns if role in ("system", "developer")]
        turns = [(role, text) for role, text in turns if role not in ("system", "developer")]
        read: Record = {"system": "\n".join(map(str, system))} if system else {}
        if turns and turns[-1][0] in _ANSWERING:
            read[self.layout.column("actions")] = turns.pop()[1]
        if turns:
            read[self.layout.column("instruction").split(",")[0]] = "\n".join(str(text) for _, text in turns)
        return read | rest


def _is_chat(cell: object) -> bool:
    return (
        isinstance(cell, list)
        and bool(cell)
        and all(isinstance(t, dict) and {"role", "from"} & t.keys() for t in cell)
    )


def _said(turn: Record) -> Any:
    """A message's text, or else the tools that it calls."""
    if isinstance(calls := turn.get("tool_calls"), list) and calls:
        return [call.get("function", call) if isinstance(call, dict) else call for call in calls]
    content = turn.get("content", turn.get("value")) or ""
    if isinstance(content, list):
        return "".join(
            str(part.get("text") or "") if isinstance(part, dict) else str(part) for part in content
        )
    return content
