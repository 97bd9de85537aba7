"""Streaming the rows of a user's file: JSON Lines, JSON, a text table, parquet or Arrow."""

import io
import itertools
import json
import re
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from demogen.datasets_scripts.importing.layout import QueryLayout
from demogen.datasets_scripts.importing.streams import (
    MAX_LINE,
    first_bytes,
    json_events,
    json_member,
    json_value,
    open_bytes,
    until,
    without_repeats,
)
from demogen.datasets_scripts.importing.text_tables import read_text
from modeling_demogen.records import InputError, Record, located

Rows = Iterator[tuple[str, Any]]  # a place, and what is written there

_JSON_START = re.compile(rb'(\[\s*)?\{\s*["}]')
_ARROW_END = b"\xff\xff\xff\xff\0\0\0\0"


def read_records(
    path: Path,
    layout: QueryLayout | None = None,
    note: Callable[[str], object] = lambda _: None,
    key: str | None = None,
) -> Iterator[tuple[str, Record]]:
    """Yield (place, record) for each row, with the column names in lower case.

    The extension gives the format. `-` and other pipes hold JSON Lines. A bad row raises only once every row
    before it has been yielded. `note` is told what was decided on the user's behalf. `key` names the list
    to read of a JSON object that holds several.
    """
    for place, row in _rows(Path(path), layout or QueryLayout(), note, key):
        if not isinstance(row, dict):
            raise InputError(f"{place}: a row must be an object with named columns, not {reprlib.repr(row)}")
        with located(place):
            record = without_repeats((name.strip().lower(), value) for name, value in row.items())
        yield place, record


def name_and_format(path: Path) -> tuple[str, str | None]:
    """A file's lower-case name without its extensions, and its format if we read it."""
    plain = Path(path.name.lower().removesuffix(".gz"))
    return plain.stem, plain.suffix if plain.suffix in FORMATS else None


def refuse_spreadsheet(path: Path) -> None:
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods", ".numbers"):
        raise InputError(f'{path}: a spreadsheet is not read; save each sheet as "CSV UTF-8"')


def _rows(path: Path, layout: QueryLayout, note: Callable[[str], object], key: str | None) -> Rows:
    if str(path) == "-":
        yield from _json_lines(sys.stdin.buffer, "standard input")
        return
    if path.is_dir():
        raise InputError(f"{path}: this is a folder; name a file")
    with open_bytes(path) as stream:
        extension = name_and_format(path)[1] or (None if path.is_file() else ".jsonl")
        if extension is None:
            refuse_spreadsheet(path)
            raise InputError(f"{path}: the name must end in one of {', '.join(FORMATS)}, to give the format")
        if extension == ".txt" and path.is_file() and _JSON_START.match(first_bytes(path)):
            extension = ".json"
        if key is not None:
            yield from _json(stream, f"{path}, {key}", key)
        elif extension in _READERS:
            yield from _READERS[extension](stream, str(path))
        else:
            yield from read_text(_lines(stream, f"{path}, line"), str(path), layout, note)


def _lines(stream: IO[bytes], place: str) -> Iterator[str]:
    """Lines of UTF-8 text. An error puts the line's number after `place`."""
    # Strict decoding would fail a whole buffer at once: too early for its good rows, and with no row number.
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise InputError(f"{place} {number}: longer than the limit of {MAX_LINE} characters")
            if "\0" in line or not is_unicode(line):
                why = ", as it has a NUL character" * ("\0" in line)
                raise InputError(f"{place} {number}: not UTF-8 text{why}; save the file as UTF-8")
            yield line
    finally:
        with suppress(ValueError):  # already closed
            text.detach()  # or standard input would be closed with the wrapper


def is_unicode(text: str) -> bool:
    """False for text with a lone surrogate, which UTF-8 cannot hold."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _json_lines(stream: IO[bytes], source: str) -> Rows:
    decoder = json.JSONDecoder(object_pairs_hook=without_repeats)
    for number, line in enumerate(_lines(stream, f"{source}, row"), 1):
        # Files joined end to end keep their byte-order marks.
        if not (line := line.lstrip("\N{BYTE ORDER MARK}").strip()):
            continue
        place = f"{source}, row {number}"
        try:
            row = decoder.decode(line)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{place}: {reprlib.repr(line)} is not valid JSON: {error.msg} (character {error.pos + 1}); "
                "each line must hold one whole object, and any other JSON belongs in a .json file"
            ) from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{place}: {error}") from None
        yield place, row


def _json(stream: IO[bytes], source: str, key: str | None = None) -> Rows:
    """A list of objects, or one object after another, which is what `datasets` writes under this name."""
    events = json_events(stream)
    lists = (until("end_array", events) if first[0] == "start_array" else [first] for first in events)
    starts = itertools.chain.from_iterable(lists) if key is None else json_member(key, events)
    for number in itertools.count(1):
        with located(place := f"{source}, row {number}"):
            if (first := next(starts, None)) is None:
                return
            row = json_value(*first, events)
        yield place, row


def _parquet(stream: IO[bytes], source: str) -> Rows:
    return _typed_rows(
        lambda: pq.ParquetFile(stream).iter_batches(1024, use_threads=False), source, "parquet"
    )


def _arrow(stream: IO[bytes], source: str) -> Rows:
    def batches() -> Iterator[pa.RecordBatch]:
        yield from pa.ipc.open_stream(stream)
        # Arrow's reader takes a stream that is cut between two batches for a whole one.
        stream.seek(-len(_ARROW_END), io.SEEK_END)
        if stream.read() != _ARROW_END:
            raise ValueError("it is cut short")

    return _typed_rows(batches, source, "an Arrow stream")


def _typed_rows(batches: Callable[[], Iterable[pa.RecordBatch]], source: str, kind: str) -> Rows:
    number = 0
    try:
        for batch in batches():
            batch.validate(full=True)
            features = _labelled_features(batch.schema)
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                named = _with_labels(features, row) if features else row
                number += 1
                yield f"{source}, row {number}", named
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise InputError(f"{source}, row {number + 1}: not readable as {kind}: {error}") from None


def _labelled_features(schema: pa.Schema) -> Any:
    """The `datasets.Features` of a file in which some values are stored as the numbers of class labels."""
    if b"ClassLabel" not in (schema.metadata or {}).get(b"huggingface", b""):
        return None
    import datasets

    return datasets.Features.from_arrow_schema(schema)


def _with_labels(feature: Any, value: Any) -> Any:
    if isinstance(value, dict) and isinstance(feature, dict):
        return {name: _with_labels(feature.get(name), each) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_labels(getattr(feature, "feature", None), each) for each in value]
    if isinstance(value, int) and hasattr(feature, "int2str"):
        return None if value == -1 else feature.int2str(value)  # -1 is how a label is left out
    return value


_READERS: dict[str, Callable[[IO[bytes], str], Rows]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".parquet": _parquet,
    ".arrow": _arrow,
}
FORMATS = (*_READERS, ".csv", ".tsv", ".txt")
