"""`demogen predict`."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import tyro

from demogen.analyses.findings import warning_labels
from demogen.datasets_scripts.importing.layout import QueryLayout
from demogen.datasets_scripts.importing.rows import records_or_errors
from demogen.datasets_scripts.runtime.files import atomic
from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.runtime.workers import mapping, usable_cores
from demogen.evaluation.results import leaks
from demogen.loading import load_bundle
from demogen.report.boards import board_of
from demogen.report.drawing import draw as draw_svg
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.answering import FIELDS, LISTING_FIELDS, refuse_warned, refused
from modeling_demogen.modeling_bundle import QUERIES_AT_ONCE
from modeling_demogen.records import Record, located
from modeling_demogen.registry import import_class

STANDARD_INPUT = Path("-")
MOST_DRAWN = 20

_DEFAULT_LAYOUT = QueryLayout()


def predict(
    model: Annotated[str, tyro.conf.arg(metavar="MODEL")],
    /,
    input: Path | None = None,
    instruction: str | None = None,
    state: str | None = None,
    seed: int | None = None,
    draw: Path | None = None,
    image: Path | None = None,
    allow_unknown_words: bool = False,
    strict: bool = False,
    fields: tuple[str, ...] = (),
    n_best: int = 1,
    validator: str | None = None,
    layout: Annotated[QueryLayout, tyro.conf.arg(name="")] = _DEFAULT_LAYOUT,
) -> None:
    """Print one JSON line for each query, in order, with its answer and supports.

    A query with no single answer, or a row that cannot be read, gets a `refusal`, and the exit status is 1.

    Args:
        model: A bundle's folder or Hub id.
        input: Queries in any format of `data import`; - reads JSON Lines from standard input.
        instruction: A single query's instruction, in place of --input.
        state: Its state: a JSON list of entities, or a file that holds one.
        seed: Seed of the supports. The default is the bundle's.
        draw: Also draw the queries, up to the first 20, with their answers and supports in this SVG file.
        image: A picture of the single query's state, for a model that was trained on pictures.
        allow_unknown_words: Answer in spite of words that training never had, with a warning in the record.
        strict: Stop at the first query whose answer has a warning or a refusal.
        fields: Print only these, such as text and confidence. Without the supports, it is far faster.
        n_best: Also list up to this many `alternatives`, the answer first.
        validator: module:function, which says whether an answer's text is acceptable.
    """
    if (input is None) == (instruction is None) or (input is not None and (state, image) != (None, None)):
        raise InputError("give either --input FILE, or --instruction TEXT with its --state or --image")
    if input is None and layout != _DEFAULT_LAYOUT:
        raise InputError("the column options describe the file of --input, and do not apply to --instruction")
    if image is not None and not image.is_file():
        raise InputError(f"{image}: no such file")
    if draw is not None and (draw.is_dir() or draw.suffix.lower() != ".svg"):
        raise InputError(f"{draw}: --draw must name an SVG file, such as query.svg")
    if unknown := [name for name in fields if name not in FIELDS]:
        raise InputError(f"an answer has no field {unknown[0]!r}; choose from {', '.join(FIELDS)}")
    is_valid = None if validator is None else import_class(validator, "validator")
    queries: Iterable[tuple[str, Record | InputError]]
    if input is None:
        picture = {} if image is None else {"image": str(image)}
        queries = [("the query", {"instruction": instruction, "state": state_argument(state), **picture})]
    else:
        queries = queries_or_errors(input, layout)

    bundle = load_bundle(model)
    if image is not None and not (bundle.processor and bundle.processor.reads_pictures):
        raise InputError(f"{model}: this model was not trained on pictures; give --state in place of --image")
    drawn: list[Record] = []
    answered, refusals = 0, list[str]()
    # A program that pipes in one query may wait for its answer before it sends the next.
    size = 1 if input == STANDARD_INPUT else QUERIES_AT_ONCE
    cores = 1 if input in (None, STANDARD_INPUT) or not bundle.can_fork else usable_cores()
    lists = draw is not None or not fields or not set(fields).isdisjoint(LISTING_FIELDS)

    def answer(batch: list[tuple[str, Record | InputError]]) -> list[tuple[str, Any, Record]]:
        parsed, unread = {}, {}
        for number, (place, query) in enumerate(batch):
            try:
                if isinstance(query, InputError):
                    raise query
                with located(place):
                    parsed[number] = bundle.parse(query, allow_unknown_words)
            except InputError as error:
                if input is None:
                    raise
                unread[number] = None, refused(query, error)
        predictions = bundle.predict_parsed(
            [*parsed.values()], seed, lists, validator=is_valid, n_best=n_best
        )
        found = {n: (parsed[n].query.get("state"), one) for n, one in zip(parsed, predictions, strict=True)}
        return [(place, *(unread.get(number) or found[number])) for number, (place, _) in enumerate(batch)]

    rows = iter(queries)
    with mapping(answer, iter(lambda: list(islice(rows, size)), []), cores) as batches:
        for place, entities, prediction in chain.from_iterable(batches):
            if cause := prediction["refusal"]:
                refusals.append(cause if prediction["draft"] is None else f"{place}: {cause}")
            if strict and cause:
                raise InputError(refusals[-1])
            if strict:
                with located(place):
                    refuse_warned(prediction)
            shown = {name: prediction.get(name) for name in fields} if fields else prediction
            # Half a surrogate pair is valid in JSON and not in UTF-8, so it stays an escape.
            line = json.dumps(shown, ensure_ascii=False, default=str).encode(errors="backslashreplace")
            print(line.decode(), flush=True)
            answered += 1
            if draw is not None and len(drawn) < MOST_DRAWN and prediction["draft"] is not None:
                actions = prediction["draft"] if cause else prediction["actions"]
                drawn.append(prediction | {"state": entities, "actions": actions})
    if not answered and input != STANDARD_INPUT:
        raise InputError(f"{input}: there are no queries")
    if draw is not None:
        _write_drawing(draw, bundle, drawn, answered)
    if refusals:
        count = f"{len(refusals):,} of {answered:,} queries were refused. The first is "
        raise InputError(count * (input is not None) + refusals[0])


def queries_or_errors(path: Path, layout: QueryLayout) -> Iterator[tuple[str, Record | InputError]]:
    """Each row and its place. A picture's path counts from the file's folder, or for a pipe from this one."""
    if path != STANDARD_INPUT and not path.exists():
        raise InputError(f"{path}: no such file")
    folder = path.parent if path.is_file() else Path()
    rows = records_or_errors(path, layout, lambda note: say(f"note: {note}"))
    return ((place, _as_query(place, row, folder, layout)) for place, row in rows)


def read_queries(path: Path, layout: QueryLayout = _DEFAULT_LAYOUT) -> Iterator[tuple[str, Record]]:
    """The same, but a bad row is an error."""
    for place, row in queries_or_errors(path, layout):
        if isinstance(row, InputError):
            raise row
        yield place, row


def _as_query(place: str, row: Record | InputError, folder: Path, layout: QueryLayout) -> Record | InputError:
    if isinstance(row, InputError):
        return row
    try:
        row = _with_picture_from(folder, row)
        return row | layout.query(row)
    except InputError as error:
        return InputError(f"{place}: {error}")


def _with_picture_from(folder: Path, row: Record) -> Record:
    image = row.get("image")
    if isinstance(image, dict) and not image.get("bytes"):  # as `datasets` writes one that it has not read
        image = image.get("path")
    if not isinstance(image, str):
        return row
    return row | {"image": str(folder / image) if image.strip() else None}


def _write_drawing(path: Path, bundle: DemoGenModel, drawn: list[Record], answered: int) -> None:
    if not drawn:
        raise InputError(f"{path}: there is no query to draw")
    caption = ", ".join(warning_labels({"oracle": bundle.config.oracle, "leaks": leaks(bundle)}))
    with atomic(path) as scratch:
        scratch.write_text(draw_svg(drawn, board_of(bundle), caption), encoding="utf-8")
    if answered > len(drawn):
        say(f"note: {path} shows the first {len(drawn)} of {answered:,} queries")


def state_argument(state: str | None) -> str | None:
    if state is None or state.lstrip()[:1] in ("", "[", "{"):
        return state
    try:
        return Path(state).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"--state is neither a JSON list nor a readable file: {error}") from None


def main(arguments: list[str]) -> None:
    tyro.cli(predict, args=arguments, prog="demogen predict", config=(tyro.conf.FlagCreatePairsOff,))
