"""Rows of plain text: a delimited table, with or without a header, or lines of `IN: ... OUT: ...`."""

import csv
import itertools
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from demogen.datasets_scripts.importing.layout import Cell, QueryLayout
from demogen.datasets_scripts.importing.streams import MAX_LINE, Rows, utf8
from modeling_demogen.records import InputError, Record, located, without_repeats

_DELIMITERS = "\t,;|"  # a tab comes first, since commas are common in text and tabs are not
_TITLE_LINES = 20  # how far down a header may stand
_TOP_LINES = 200
_IN_OUT = re.compile(r"IN:((?:(?!\sIN:\s).)*?)(?:\sOUT:((?:(?!\s(?:IN|OUT):\s).)*))?")


def read_text(lines: Iterator[str], source: str, layout: QueryLayout, note: Callable[[str], object]) -> Rows:
    top = list(itertools.islice(lines, _TOP_LINES))
    filled = [(number, line) for number, line in enumerate(top, 1) if line.strip(_DELIMITERS + " \r\n")]
    if not filled:
        return
    with located(f"{source}, line {filled[0][0]}"):
        if not (is_in_out := utf8(filled[0][1]).lstrip().startswith("IN:")):
            csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
            delimiter, names, above = _shape(filled, layout, note)
    if is_in_out:
        numbered = enumerate(itertools.chain(top, lines), 1)
        yield from (
            (f"{source}, row {n}", partial(_in_out, line, layout)) for n, line in numbered if line.strip()
        )
    else:
        yield from _table(itertools.chain(top[above:], lines), source, delimiter, names, above, layout)


def _in_out(line: str, layout: QueryLayout) -> Record:
    if not (match := _IN_OUT.fullmatch(utf8(line).strip())):
        raise InputError(f"{reprlib.repr(line)} is not one `IN: ... OUT: ...`, as the first is")
    return {
        layout.column("instruction"): match[1].strip(),
        layout.column("actions"): (match[2] or "").strip(),
    }


def _reader(lines: Iterable[str], delimiter: str, layout: QueryLayout, strict: bool = False) -> Any:
    quoting: Any = csv.QUOTE_NONE if layout.quotes == "text" else csv.QUOTE_MINIMAL
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)


def _shape(
    filled: list[tuple[int, str]], layout: QueryLayout, note: Callable[[str], object]
) -> tuple[str, list[str], int]:
    """The delimiter, the columns' names, and the number of lines above the first example."""

    def cells(line: str, delimiter: str) -> list[str]:
        return [cell.strip().lower() for cell in next(_reader([line], delimiter, layout))]

    for index, (number, line) in enumerate(filled[:_TITLE_LINES] if layout.columns is None else []):
        delimiter = max("\t" if "\t" in line else _DELIMITERS, key=lambda each: len(cells(line, each)))
        named = dict.fromkeys(names := cells(line, delimiter))
        asks, answers = (layout.candidates(named, role) for role in ("instruction", "actions"))
        # Below the first line, a cell that happens to say "instruction" is not enough.
        is_query = layout.column("instruction") in named and (
            len({*named, ""}) < 3 or {"id", "image", "state"} & {*named}
        )
        if (asks and answers) or is_query or (index == 0 and (asks or answers) and len(named) > 1):
            if index:
                note(f"the header is line {number}, and what stands above it was not read")
            return delimiter, names, number

    given = [name.strip().lower() for name in (layout.columns or "").split(",")]
    if layout.columns is not None and not any(given):
        raise InputError("--columns must name the columns in order, such as instruction,actions")
    # With no header to go by, the delimiter gives every line as many cells, and as many as there are names.
    widths = {each: [len(cells(line, each)) for _, line in filled] for each in _DELIMITERS}
    fitting = [
        each for each, (first, *_) in widths.items() if (first == len(given) if any(given) else first > 1)
    ]
    delimiter = min(fitting or "\t", key=lambda each: len(set(widths[each])) > 1)
    first, *rest = (cells(line, delimiter) for _, line in filled)
    if any(given):
        return delimiter, given, filled[0][0] if first == given else 0
    are_words = all(len(row[0].split()) < 2 for row in (first, *rest))
    if len(first) < 2 or not _recurs(1, first, rest) or not (are_words or _recurs(0, first, rest)):
        raise InputError(
            f"there is no column {layout.column('instruction')!r}, only {reprlib.repr(first)}; "
            "--instruction-column names another, and --columns those of a table without a header"
        )
    if len(first) > 2 and are_words:
        raise InputError(
            "there is no header, and the first column looks like labels, not instructions; "
            "name the columns in order with --columns, such as case,instruction,actions"
        )
    names = [layout.column("instruction"), layout.column("actions")]
    names += [f"column_{number}" for number in range(3, len(first) + 1)]
    note(f"no header, so the columns were taken as {','.join(names)}; --columns names them")
    return delimiter, names, 0


def _recurs(column: int, first: list[str], rest: list[list[str]]) -> bool:
    """Whether the words of a cell of the first line recur below it, as a header's would not."""
    below = {word for row in rest if len(row) > column for word in re.findall(r"\w+", row[column])}
    words = re.findall(r"\w+", first[column])
    return bool(words) and 3 * sum(word in below for word in words) >= len(words)


def _table(
    lines: Iterable[str], source: str, delimiter: str, names: list[str], above: int, layout: QueryLayout
) -> Rows:
    width = max((index + 1 for index, name in enumerate(names) if name), default=0)

    def record(cells: list[str] | csv.Error, spanned: list[str]) -> Record:
        utf8("".join(spanned))
        if isinstance(cells, csv.Error):
            raise InputError(
                f"not valid CSV: {cells}; if its double quotes are part of the text, give --quotes text"
            )
        has_break = any(
            "\n" in cell and not cell.startswith(("[{", "[\n", "['", '["', "{")) for cell in cells
        )
        if (
            has_break
            and not layout.quotes
            and all(spanned[end].count(delimiter) + 1 >= width for end in (0, -1))
        ):
            raise InputError(
                f"a double quote joins {len(spanned)} lines that look like rows into one; "
                "give --quotes text if it is part of the text, or --quotes csv if the cell has line breaks"
            )
        if [cell.strip().lower() for cell in cells] == names:
            raise InputError("the header is repeated here; remove this line")
        if len(cells) < width or "".join(cells[width:]).strip():
            raise InputError(
                f"{len(cells)} cells under the header {reprlib.repr(names)}; the header, or else --columns, "
                "must name every column, and a cell that holds the delimiter must be in double quotes"
            )
        # A first column without a name is a data frame's index.
        return without_repeats(
            (name, Cell(cell.strip())) for name, cell in zip(names, cells, strict=False) if name
        )

    parsed, copied = itertools.tee(lines)
    reader, number = _reader(parsed, delimiter, layout, strict=True), 0
    while True:
        start = reader.line_num
        try:
            cells = next(reader, None)
        except csv.Error as error:
            cells = error
        if cells is None:
            return
        spanned = list(itertools.islice(copied, reader.line_num - start))
        if isinstance(cells, csv.Error) or "".join(cells).strip():
            number += 1
            yield f"{source}, row {number} (line {above + start + 1})", partial(record, cells, spanned)
