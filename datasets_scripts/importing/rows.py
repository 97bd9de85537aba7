"""Streaming the rows of a user's file: JSON Lines, JSON, a text table, parquet or Arrow."""

import io
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from demogen.datasets_scripts.importing.layout import QueryLayout
from demogen.datasets_scripts.importing.nesting import Unpacker, rows_in
from demogen.datasets_scripts.importing.streams import (
    Rows,
    first_bytes,
    json_values,
    lines_of,
    open_bytes,
    utf8,
)
from demogen.datasets_scripts.importing.text_tables import read_text
from modeling_demogen.records import InputError, Record, located, parse_json

FORMATS = (".jsonl", ".ndjson", ".json", ".parquet", ".arrow", ".csv", ".tsv", ".txt")
READABLE = f'its name must end in one of {", ".join(FORMATS)}; save a spreadsheet as "CSV UTF-8"'

Note = Callable[[str], object]

_ARROW_END = b"\xff\xff\xff\xff\0\0\0\0"


def records_or_errors(
    path: Path, layout: QueryLayout | None = None, note: Note = lambda _: None
) -> Iterator[tuple[str, Record | InputError]]:
    """Yield (place, record) for each example, with the column names in lower case.

    A malformed row gives its error, which names the place, in the record's stead. Only a file that cannot be
    read any further raises. The extension gives the format; `-` and other pipes hold JSON Lines. `note` is
    told what was decided on the user's behalf.
    """
    unpacker = Unpacker(layout or QueryLayout())
    for place, read in _rows(Path(path), unpacker.layout, note):
        try:
            with located(place):
                records = unpacker.records(read())
        except InputError as error:
            yield place, error
        else:
            yield from ((place, record) for record in records)


def read_records(
    path: Path, layout: QueryLayout | None = None, note: Note = lambda _: None
) -> Iterator[tuple[str, Record]]:
    """As `records_or_errors`, but the first malformed row raises."""
    for place, record in records_or_errors(path, layout, note):
        if isinstance(record, InputError):
            raise record
        yield place, record


def name_and_format(path: Path) -> tuple[str, str | None]:
    """A file's lower-case name without its extensions, and its format if we read it."""
    plain = Path(path.name.lower().removesuffix(".gz"))
    return plain.stem, plain.suffix if plain.suffix in FORMATS else None


def holds_json(path: Path) -> bool:
    extension = name_and_format(path)[1]
    start = {".txt": rb'(\[\s*)?\{\s*["}]', ".jsonl": rb"\[\s*\{"}.get(extension or "")
    return extension == ".json" or bool(start and re.match(start, first_bytes(path)))


def _rows(path: Path, layout: QueryLayout, note: Note) -> Rows:
    if str(path) == "-":
        yield from _json_lines(sys.stdin.buffer, "standard input")
        return
    extension = name_and_format(path)[1]
    if path.is_dir() or (extension is None and path.is_file()):
        raise InputError(f"{path}: this is not a file of rows; {READABLE}")
    is_json = path.is_file() and holds_json(path)
    with open_bytes(path) as stream:
        if extension in (".parquet", ".arrow"):
            yield from _numbered(_typed_rows(stream, path), path)
        elif is_json and (values := json_values(path)) is not None:
            with located(str(path)):
                rows = rows_in(values, layout)
            yield from _numbered(iter(rows), f"{path}, {layout.field}" if layout.field else path)
        elif extension in (".csv", ".tsv", ".txt") and not is_json:
            yield from read_text(lines_of(stream, path), str(path), layout, note)
        else:
            yield from _json_lines(stream, path)


def _numbered(rows: Iterator[Any], source: object) -> Rows:
    return ((f"{source}, row {n}", partial(lambda row: row, row)) for n, row in enumerate(rows, 1))


def _json_lines(stream: IO[bytes], source: object) -> Rows:
    for number, line in enumerate(lines_of(stream, source), 1):
        if line.strip():
            yield f"{source}, row {number}", partial(lambda text: parse_json(utf8(text.strip())), line)


def _typed_rows(stream: IO[bytes], path: Path) -> Iterator[Record]:
    is_arrow, counter = name_and_format(path)[1] == ".arrow", itertools.count(1)
    try:
        for batch in pa.ipc.open_stream(stream) if is_arrow else pq.ParquetFile(stream).iter_batches(1024):
            batch.validate(full=True)
            features = None
            if b"ClassLabel" in (batch.schema.metadata or {}).get(b"huggingface", b""):
                import datasets

                features = datasets.Features.from_arrow_schema(batch.schema)
            for row, _ in zip(batch.to_pylist(maps_as_pydicts="strict"), counter, strict=False):
                yield _with_labels(features, row) if features else row
        # Arrow's reader takes a stream that is cut between two batches for a whole one.
        if is_arrow and stream.seek(-len(_ARROW_END), io.SEEK_END) and stream.read() != _ARROW_END:
            raise ValueError("it is cut short")
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        kind = "an Arrow stream" if is_arrow else "parquet"
        raise InputError(f"{path}, row {next(counter)}: not readable as {kind}: {error}") from None


def _with_labels(feature: Any, value: Any) -> Any:
    """`datasets` stores a class label as its number."""
    if isinstance(value, dict) and isinstance(feature, dict):
        return {name: _with_labels(feature.get(name), each) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_labels(getattr(feature, "feature", None), each) for each in value]
    if isinstance(value, int) and hasattr(feature, "int2str"):
        return None if value == -1 else feature.int2str(value)  # -1 is how a label is left out
    return value
