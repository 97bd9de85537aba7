"""Opening plain or compressed files, and reading JSON that is too large for memory."""

import codecs
import gzip
import itertools
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

import ijson

from modeling_demogen.records import InputError, Record

Events = Iterator[tuple[str, Any]]

ORIGINAL_NAME = "dataset.txt"
MAX_LINE = 1 << 22  # characters

_CHUNK_BYTES = 1 << 16
_MAX_DEPTH = 32
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}


@contextmanager
def open_bytes(path: Path, member: str | None = None) -> Iterator[IO[bytes]]:
    """The contents of a plain file, a .gz file, or a .zip's `member`, which defaults to its one data file."""
    if not path.exists():
        raise InputError(f"{path}: no such file")
    with _decompressing(path):
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                entry = archive.getinfo(member or _data_member(path))
                if entry.flag_bits & 1:
                    raise InputError(f"{path}: the archive is encrypted; unpack it first")
                with archive.open(entry) as stream:
                    yield stream
        else:
            with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as opened:
                yield cast(IO[bytes], opened)


def first_bytes(path: Path) -> bytes:
    """How a file begins, after any byte-order mark and blank space."""
    with open_bytes(path) as stream:
        return stream.read(_CHUNK_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()


def zip_members(path: Path) -> list[str]:
    """The names of a zip's files, without the hidden "._" twins that macOS adds."""
    with _decompressing(path), zipfile.ZipFile(path) as archive:
        names = (member.filename for member in archive.infolist() if not member.is_dir())
        return sorted(name for name in names if not PurePosixPath(name).name.startswith("."))


@contextmanager
def _decompressing(path: Path) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(f"{path}: cannot be decompressed: {error}") from None


def _data_member(path: Path) -> str:
    files = zip_members(path)
    found = [name for name in files if PurePosixPath(name).name == ORIGINAL_NAME] or files
    if len(found) != 1:
        names = ", ".join(found[:5]) or "nothing"
        raise InputError(f"{path}: expected one {ORIGINAL_NAME} but found {names}; unpack what you want")
    return found[0]


def without_repeats(pairs: Iterable[tuple[str, Any]]) -> Record:
    record: Record = {}
    for name, value in pairs:
        if name in record:
            raise InputError(f"{name!r} is given twice")
        record[name] = value
    return record


def json_events(stream: IO[bytes]) -> Events:
    """ijson's events for one or more JSON values. Those before a syntax error come before it is raised."""
    return itertools.chain.from_iterable(_event_batches(stream))


def _event_batches(stream: IO[bytes]) -> Iterator[list[tuple[str, Any]]]:
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    chunk = stream.read(_CHUNK_BYTES).removeprefix(codecs.BOM_UTF8)
    if not chunk:
        return
    try:
        while chunk:
            parser.send(chunk)
            yield events
            events.clear()
            chunk = stream.read(_CHUNK_BYTES)
        parser.close()
    except (ijson.JSONError, ValueError) as error:
        yield events
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise InputError(f"not valid JSON in UTF-8: {reason.splitlines()[0]}") from None
    yield events


def json_outline(path: Path) -> Iterator[tuple[str, bool]]:
    """The keys of the JSON object that a file starts with, and whether each holds a list of objects."""
    with open_bytes(path) as stream:
        events = json_events(stream)
        if next(events, ("", None))[0] != "start_map":
            return
        for _, key in until("end_map", events):
            first = next(events)[0]
            second = next(events)[0] if first == "start_array" else ""
            yield key, second == "start_map"
            _skip_nested(events, _NESTING.get(first, 0) + _NESTING.get(second, 0))


def _skip_nested(events: Events, depth: int) -> None:
    """Pass over the rest of `depth` open arrays and objects, without building them."""
    while depth:
        depth += _NESTING.get(next(events)[0], 0)


def json_value(event: str, value: Any, events: Events, depth: int = 0) -> Any:
    """The whole value that begins with `event`."""
    if depth > _MAX_DEPTH:
        raise InputError(f"the JSON is nested more than {_MAX_DEPTH} deep")
    if event == "start_map":
        members: dict[str, Any] = {}
        for event, name in events:
            if event == "end_map":
                break
            if name in members:
                raise InputError(f"{name!r} is given twice")
            event, value = next(events)
            members[name] = value if event == "string" else json_value(event, value, events, depth + 1)
        return members
    if event == "start_array":
        return [json_value(*first, events, depth + 1) for first in until("end_array", events)]
    return float(value) if isinstance(value, Decimal) else value


def json_member(key: str, events: Events) -> Events:
    """The first event of each item of the list that an object has under `key`."""
    next(events)
    for _, name in until("end_map", events):
        first = next(events)[0]
        if name == key:
            yield from until("end_array", events)
        else:
            _skip_nested(events, _NESTING.get(first, 0))


def until(closing: str, events: Events) -> Events:
    """The first event of each member of an open array or object. The caller consumes the rest of each."""
    return itertools.takewhile(lambda first: first[0] != closing, events)
