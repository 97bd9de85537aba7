"""Streaming the rows of a user's file: JSON Lines, JSON, CSV or parquet."""

import csv
import io
import itertools
import json
import reprlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from demogen.datasets_scripts.importing.streams import json_events, json_value, open_bytes, until
from modeling_demogen.records import InputError, Record, located

MAX_LINE = 1 << 22  # characters

Rows = Iterator[tuple[str, Any]]  # a place, and what is written there


def read_records(path: Path) -> Iterator[tuple[str, Record]]:
    """Yield (place, record) for each row, with the column names in lower case.

    The extension gives the format. `-` and other pipes hold JSON Lines. A bad row raises only once every row
    before it has been yielded.
    """
    for place, row in _rows(Path(path)):
        if not isinstance(row, dict):
            raise InputError(f"{place}: a row must be an object with named columns, not {reprlib.repr(row)}")
        with located(place):
            record = _without_repeats((name.strip().lower(), value) for name, value in row.items())
        yield place, record


def name_and_format(path: Path) -> tuple[str, str | None]:
    """A file's lower-case name without its extensions, and its format if we read it."""
    plain = Path(path.name.lower().removesuffix(".gz"))
    return plain.stem, plain.suffix if plain.suffix in _READERS else None


def _rows(path: Path) -> Rows:
    if str(path) == "-":
        yield from _json_lines(sys.stdin.buffer, "standard input")
        return
    if path.is_dir():
        raise InputError(f"{path}: this is a folder; name a file")
    with open_bytes(path) as stream:
        extension = name_and_format(path)[1] or (None if path.is_file() else ".jsonl")
        if extension is None:
            raise InputError(f"{path}: the name must end in one of {', '.join(_READERS)}, to give the format")
        yield from _READERS[extension](stream, str(path))


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> Record:
    record: Record = {}
    for name, value in pairs:
        if name in record:
            raise InputError(f"{name!r} is given twice")
        record[name] = value
    return record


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
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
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


def _csv(stream: IO[bytes], source: str) -> Rows:
    lines, top = _lines(stream, f"{source}, line"), []
    for line in lines:
        top.append(line)
        if line.strip():
            break
    try:
        delimiter = csv.Sniffer().sniff("".join(top[-1:])[:1000], ",;\t|").delimiter
    except csv.Error:  # a header of one column
        delimiter = "\t" if source.lower().removesuffix(".gz").endswith(".tsv") else ","
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    reader = csv.reader(itertools.chain(top, lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    filled = (cells for cells in reader if any(cell.strip() for cell in cells))
    try:
        header = next(filled, [])
        for number, cells in enumerate(filled, 1):
            with located(place := f"{source}, row {number} (line {reader.line_num})"):
                row = _named_cells(header, cells)
            yield place, row
    except csv.Error as error:
        raise InputError(f"{source}, line {reader.line_num}: not valid CSV: {error}") from None


def _named_cells(header: list[str], cells: list[str]) -> Record:
    if cells == header:
        raise InputError("the header is repeated here; remove this line")
    named = max(index + 1 for index, name in enumerate(header) if name.strip())
    if len(cells) < named or any(cell.strip() for cell in cells[named:]):
        raise InputError(
            f"{len(cells)} cells under the header {reprlib.repr(header)}; the first line must name every "
            "column, and a cell that holds the delimiter must be in double quotes"
        )
    # A first column without a name is a data frame's index.
    return _without_repeats((name, cell) for name, cell in zip(header, cells, strict=False) if name.strip())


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
    ".csv": _csv,
    ".tsv": _csv,
    ".parquet": _parquet,
}
