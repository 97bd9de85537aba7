"""Streaming the rows of a user's file: JSON Lines, JSON, a text table or parquet."""

import io
import itertools
import json
import reprlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from demogen.datasets_scripts.importing.layout import QueryLayout
from demogen.datasets_scripts.importing.streams import (
    MAX_LINE,
    json_events,
    json_value,
    open_bytes,
    until,
    without_repeats,
)
from demogen.datasets_scripts.importing.text_tables import read_text
from modeling_demogen.records import InputError, Record, located

Rows = Iterator[tuple[str, Any]]  # a place, and what is written there


def read_records(
    path: Path, layout: QueryLayout | None = None, note: Callable[[str], object] = lambda _: None
) -> Iterator[tuple[str, Record]]:
    """Yield (place, record) for each row, with the column names in lower case.

    The extension gives the format. `-` and other pipes hold JSON Lines. A bad row raises only once every row
    before it has been yielded. `note` is told what was decided on the user's behalf.
    """
    for place, row in _rows(Path(path), layout or QueryLayout(), note):
        if not isinstance(row, dict):
            raise InputError(f"{place}: a row must be an object with named columns, not {reprlib.repr(row)}")
        with located(place):
            record = without_repeats((name.strip().lower(), value) for name, value in row.items())
        yield place, record


def name_and_format(path: Path) -> tuple[str, str | None]:
    """A file's lower-case name without its extensions, and its format if we read it."""
    plain = Path(path.name.lower().removesuffix(".gz"))
    return plain.stem, plain.suffix if plain.suffix in _FORMATS else None


def _rows(path: Path, layout: QueryLayout, note: Callable[[str], object]) -> Rows:
    if str(path) == "-":
        yield from _json_lines(sys.stdin.buffer, "standard input")
        return
    if path.is_dir():
        raise InputError(f"{path}: this is a folder; name a file")
    with open_bytes(path) as stream:
        extension = name_and_format(path)[1] or (None if path.is_file() else ".jsonl")
        if extension is None:
            raise InputError(f"{path}: the name must end in one of {', '.join(_FORMATS)}, to give the format")
        if extension in _READERS:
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
                raise InputError(f"{place} {number}: not UTF-8 text; save the file as UTF-8")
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


def _json(stream: IO[bytes], source: str) -> Rows:
    """A list of objects, or one object after another, which is what `datasets` writes under this name."""
    events = json_events(stream)
    starts = itertools.chain.from_iterable(
        until("end_array", events) if first[0] == "start_array" else [first] for first in events
    )
    for number in itertools.count(1):
        with located(place := f"{source}, row {number}"):
            if (first := next(starts, None)) is None:
                return
            row = json_value(*first, events)
        yield place, row


def _parquet(stream: IO[bytes], source: str) -> Rows:
    number = 0
    try:
        for batch in pq.ParquetFile(stream).iter_batches(1024, use_threads=False):
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                number += 1
                yield f"{source}, row {number}", row
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise InputError(f"{source}, row {number + 1}: not readable as parquet: {error}") from None


_READERS = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".parquet": _parquet,
}
_FORMATS = (*_READERS, ".csv", ".tsv", ".txt")
