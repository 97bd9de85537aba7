"""Opening plain or compressed files, and reading them as lines, as JSON, or as JSON too large for memory."""

import codecs
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from modeling_demogen.records import JSON, InputError, located, parse_json

Rows = Iterator[tuple[str, Callable[[], Any]]]  # a place, and a call that gives its row or raises its fault

MAX_LINE = 1 << 22  # characters

_VISIBLE = re.compile(r"\S")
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


def first_bytes(path: Path, member: str | None = None, count: int = 1 << 16) -> bytes:
    """How a file begins, after any byte-order mark and blank space."""
    with open_bytes(path, member) as stream:
        return stream.read(count).removeprefix(codecs.BOM_UTF8).lstrip()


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


class JsonStream:
    """Walks JSON that is too large for memory, of which no single `value` is over `MAX_LINE` characters."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._file, self._text, self._at = codecs.getreader("utf-8-sig")(stream, "replace"), "", 0

    def peek(self) -> str:
        """The next visible character, or "" at the end."""
        if len(self._text) - self._at < MAX_LINE and (more := self._file.read(2 * MAX_LINE)):
            self._text, self._at = self._text[self._at :] + more, 0
        found = _VISIBLE.search(self._text, self._at)
        self._at = found.start() if found else len(self._text)
        return found[0] if found else ""

    def value(self) -> Any:
        self.peek()
        try:
            value, self._at = JSON.raw_decode(self._text, self._at)
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"not valid JSON: {getattr(error, 'msg', 'it is nested too deep')}") from None
        return value

    def members(self, brackets: str) -> Iterator[str]:
        """Each key of an object, "{}", or "" for each item of a list, "[]". The caller takes the values."""
        self._take(brackets[0])
        while self.peek() != brackets[1]:
            key = str(self.value()) if brackets == "{}" else ""
            self._take(":" * (brackets == "{}"))
            yield key
            self._take("," * (self.peek() != brackets[1]))
        self._take(brackets[1])

    def _take(self, mark: str) -> None:
        if mark and (found := self.peek()) != mark:
            raise InputError(f"not valid JSON of a data set: expected {mark!r}, not {found or 'the end'!r}")
        self._at += len(mark)
