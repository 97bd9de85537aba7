"""Rows of plain text: a delimited table, with or without a header, or lines of `IN: ... OUT: ...`."""

import csv
import itertools
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from demogen.datasets_scripts.importing.layout import Cell, QueryLayout
from demogen.datasets_scripts.importing.streams import MAX_LINE, without_repeats
from modeling_demogen.records import InputError, Record, located

_DELIMITERS = "\t,;|"
_TITLE_LINES = 20  # how far down a header may stand
_TOP_LINES = 1000
_IN_OUT = re.compile(r"IN:(.*?)(?:\sOUT:(.*))?", re.DOTALL)


class _Shape(NamedTuple):
    delimiter: str
    names: list[str]
    lines_above: int  # of the first example


def read_text(
    lines: Iterator[str], source: str, layout: QueryLayout, note: Callable[[str], object]
) -> Iterator[tuple[str, Record]]:
    top, rest = _peek(lines)
    filled = [line for line in top if line.strip()]
    if not filled:
        return
    if filled[0].lstrip().startswith("IN:"):
        yield from _in_out(itertools.chain(top, rest), source, layout)
    else:
        csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
        shape = _shape(top, source, layout, note)
        yield from _table(itertools.chain(top[shape.lines_above :], rest), source, shape, layout)


def _peek(lines: Iterator[str]) -> tuple[list[str], Iterator[str]]:
    """The first lines and the rest. A bad line among the first raises its error only when its turn comes."""
    top: list[str] = []

    def fail(error: InputError) -> Iterator[str]:
        raise error
        yield

    size = 0
    try:
        for line in lines:
            top.append(line)
            size += len(line.strip())
            if size > MAX_LINE or (size and len(top) >= _TOP_LINES):
                break
    except InputError as error:
        if not size:
            raise
        return top, fail(error)
    return top, lines


def _in_out(lines: Iterable[str], source: str, layout: QueryLayout) -> Iterator[tuple[str, Record]]:
    for number, line in enumerate(lines, 1):
        if not (line := line.lstrip("\N{BYTE ORDER MARK}").strip()):
            continue
        place, match = f"{source}, row {number}", _IN_OUT.fullmatch(line)
        if not match or line.split().count("IN:") > 1 or line.split().count("OUT:") > 1:
            raise InputError(f"{place}: {reprlib.repr(line)} is not one `IN: ... OUT: ...`, as the first is")
        yield (
            place,
            {
                layout.column("instruction"): match[1].strip(),
                layout.column("actions"): (match[2] or "").strip() or None,
            },
        )


def _dialect(delimiter: str, layout: QueryLayout) -> dict[str, Any]:
    quoting = csv.QUOTE_NONE if layout.quotes == "text" else csv.QUOTE_MINIMAL
    return {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": True}


def _shape(top: list[str], source: str, layout: QueryLayout, note: Callable[[str], object]) -> _Shape:
    """The header is the line that names the instruction's column, and the delimiter is what divides it."""

    def cells(line: str, delimiter: str) -> list[str]:
        return next(csv.reader([line], **_dialect(delimiter, layout)), [])

    def widest(line: str) -> str:
        if len(cells(line, "\t")) > 1:  # commas are common in text, and tabs are not
            return "\t"
        usual = "," if source.lower().removesuffix(".gz").endswith(".csv") else "\t"
        return max(usual + _DELIMITERS, key=lambda delimiter: len(cells(line, delimiter)))

    filled = [(number, line) for number, line in enumerate(top, 1) if line.strip(_DELIMITERS + " \r\n")]
    if not filled:
        return _Shape(",", [], len(top))
    first_number, first = filled[0]
    # Without a header to go by, the delimiter is one that gives every line as many cells.
    even = [each for each in _DELIMITERS if len({len(cells(line, each)) for _, line in filled}) == 1]
    if layout.columns is not None:
        names = [name.strip().lower() for name in layout.columns.split(",")]
        if not any(names):
            raise InputError("--columns must name the columns in order, such as instruction,actions")
        fitting = (each for each in (*even, *_DELIMITERS) if len(cells(first, each)) == len(names))
        delimiter = next(fitting, widest(first))
        is_header = [cell.strip().lower() for cell in cells(first, delimiter)] == names
        return _Shape(delimiter, names, first_number if is_header else 0)

    wanted = {layout.column("instruction"), layout.column("actions")}
    for index, (number, line) in enumerate(filled[:_TITLE_LINES]):
        names = cells(line, delimiter := widest(line))
        named = {name.strip().lower() for name in names}
        # Below the first line, a cell that happens to say "instruction" is not enough.
        if wanted & named if index == 0 else wanted <= named or _is_query_header(named, layout):
            if index:
                note(f"{source}: the header is line {number}, and what stands above it was not read")
            return _Shape(delimiter, names, number)

    delimiter = next((each for each in even if len(cells(first, each)) > 1), widest(first))
    rows = [cells(line, delimiter) for _, line in filled]
    if not _is_like_the_rest(rows[0], rows[1:]):
        raise InputError(
            f"{source}, line {first_number}: there is no column {layout.column('instruction')!r}, only "
            f"{reprlib.repr(rows[0])}; --instruction-column names another, and --columns those of a table "
            "without a header"
        )
    if len(rows[0]) > 2 and all(len(row[0].split()) < 2 for row in rows):
        raise InputError(
            f"{source}: there is no header, and the first column looks like labels, not instructions; "
            "name the columns in order with --columns, such as case,instruction,actions"
        )
    names = [layout.column("instruction"), layout.column("actions")]
    names += [f"column_{number}" for number in range(3, len(rows[0]) + 1)]
    note(f"no header, so the columns were taken as {','.join(names)}; --columns names them")
    return _Shape(delimiter, names, 0)


def _is_query_header(named: set[str], layout: QueryLayout) -> bool:
    return layout.column("instruction") in named and bool(
        named <= {layout.column("instruction"), ""} or named & {"id", "image", layout.column("state")}
    )


def _is_like_the_rest(first: list[str], rest: list[list[str]]) -> bool:
    """Whether the words of a line's first two cells recur below them, as a header's would not."""
    if len(first) < 2:
        return False
    for column in range(2):
        below = {word for row in rest if len(row) > column for word in row[column].lower().split()}
        words = first[column].lower().split()
        if not words or 3 * sum(word in below for word in words) < len(words):
            return False
    return True


def _table(
    lines: Iterable[str], source: str, shape: _Shape, layout: QueryLayout
) -> Iterator[tuple[str, Record]]:
    spanned: list[str] = []  # the lines of the row being read

    def remembered() -> Iterator[str]:
        for line in lines:
            spanned.append(line)
            yield line

    reader = csv.reader(remembered(), strict=True, **_dialect(shape.delimiter, layout))
    number = 0
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                number += 1
                line = shape.lines_above + reader.line_num - len(spanned) + 1
                with located(place := f"{source}, row {number} (line {line})"):
                    if len(spanned) > 1 and layout.quotes is None:
                        _refuse_swallowed_rows(cells, spanned, shape)
                    row = _named_cells(shape.names, cells)
                yield place, row
            spanned.clear()
    except csv.Error as error:
        raise InputError(
            f"{source}, line {shape.lines_above + reader.line_num}: not valid CSV: {error}; "
            "if its double quotes are part of the text, give --quotes text"
        ) from None


def _refuse_swallowed_rows(cells: list[str], lines: list[str], shape: _Shape) -> None:
    if all("\n" not in cell or cell.lstrip().startswith(("[{", "[\n", "['", '["')) for cell in cells):
        return
    if all(line.count(shape.delimiter) + 1 >= _named(shape.names) for line in (lines[0], lines[-1])):
        raise InputError(
            f"a double quote joins {len(lines)} lines that look like rows into one; "
            "give --quotes text if it is part of the text, or --quotes csv if the cell has line breaks"
        )


def _named(header: list[str]) -> int:
    return max((index + 1 for index, name in enumerate(header) if name.strip()), default=0)


def _named_cells(header: list[str], cells: list[str]) -> Record:
    if [cell.strip(" \N{BYTE ORDER MARK}") for cell in cells] == [name.strip() for name in header]:
        raise InputError("the header is repeated here; remove this line")
    named = _named(header)
    if len(cells) < named or any(cell.strip() for cell in cells[named:]):
        raise InputError(
            f"{len(cells)} cells under the header {reprlib.repr(header)}; the header, or else --columns, "
            "must name every column, and a cell that holds the delimiter must be in double quotes"
        )
    # A first column without a name is a data frame's index.
    return without_repeats(
        (name, Cell(cell.strip())) for name, cell in zip(header, cells, strict=False) if name.strip()
    )
