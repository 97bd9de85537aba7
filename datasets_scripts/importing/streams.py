"""Opening plain or compressed files, and reading them as lines, as JSON, or as JSON too large for memory."""

import codecs
import gzip
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

import ijson

from modeling_demogen.records import MAX_DEPTH, InputError, located, parse_json

Events = Iterator[tuple[str, Any]]
Rows = Iterator[tuple[str, Callable[[], Any]]]  # a place, and a call that gives its row or raises its fault

MAX_LINE = 1 << 22  # characters

_CHUNK_BYTES = 1 << 16
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


@contextmanager
def open_bytes(path: Path, member: str | None = None) -> Iterator[IO[bytes]]:
    """The contents of a plain file, a .gz file, or a .zip's `member`, which defaults to its first."""
    if not path.exists():
        raise InputError(f"{path}: no such file")
    with _decompressing(path):
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                entry = archive.getinfo(member or zip_members(path)[0])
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


def lines_of(stream: IO[bytes], source: object) -> Iterator[str]:
    """Lines of text, in which a byte that is not UTF-8 is left for `utf8` to refuse with its row."""
    text = io.TextIOWrapper(stream, encoding="utf-8", errors="surrogateescape")
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise InputError(f"{source}, line {number}: longer than the limit of {MAX_LINE} characters")
            yield line.lstrip("\N{BYTE ORDER MARK}")  # files joined end to end keep theirs
    finally:
        with suppress(ValueError):  # already closed
            text.detach()  # or standard input would be closed with the wrapper


def utf8(text: str) -> str:
    if bad := _NOT_TEXT.search(text):
        why = ", as it has a NUL character" * (bad[0] == "\0")
        raise InputError(f"not UTF-8 text{why}; save the file as UTF-8")
    return text


def json_values(path: Path) -> list[Any] | None:
    """The values of a JSON file, or None for JSON Lines, which `datasets` writes under the same name."""
    first, _, rest = first_bytes(path).partition(b"\n")
    if first.startswith(b"{") and first.rstrip().endswith(b"}") and rest.lstrip()[:1] not in b",}]":
        return None
    with open_bytes(path) as stream, located(str(path)):
        return parse_json(utf8(stream.read().decode("utf-8-sig", "surrogateescape")), several=True)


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


def json_value(event: str, value: Any, events: Events, depth: int = 0) -> Any:
    """The whole value that begins with `event`."""
    if depth > MAX_DEPTH:
        raise InputError(f"the JSON is nested more than {MAX_DEPTH} deep")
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


def until(closing: str, events: Events) -> Events:
    """The first event of each member of an open array or object. The caller consumes the rest of each."""
    return itertools.takewhile(lambda first: first[0] != closing, events)
