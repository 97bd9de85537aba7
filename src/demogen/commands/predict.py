"""`demogen predict`."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import tyro

from demogen.analyses.findings import warning_labels
from demogen.datasets_scripts.importing.layout import QueryLayout
from demogen.datasets_scripts.importing.rows import read_records
from demogen.datasets_scripts.runtime.files import atomic
from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.runtime.workers import mapping, usable_cores
from demogen.evaluation.results import leaks
from demogen.loading import load_bundle
from demogen.report.boards import board_of
from demogen.report.drawing import draw as draw_svg
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.answering import refuse_warned
from modeling_demogen.modeling_bundle import QUERIES_AT_ONCE, ParsedQuery
from modeling_demogen.records import Record, located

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
    layout: Annotated[QueryLayout, tyro.conf.arg(name="")] = _DEFAULT_LAYOUT,
) -> None:
    """Print one JSON line for each query, in order, with its actions and supports.

    Args:
        model: A bundle's folder or Hub id.
        input: Queries in any format of `data import`; - reads JSON Lines from standard input.
        instruction: A single query's instruction, in place of --input.
        state: Its state: a JSON list of entities, or a file that holds one.
        seed: Seed of the supports. The default is the bundle's.
        draw: Also draw the queries, up to the first 20, with their answers and supports in this SVG file.
        image: A picture of the single query's state, for a model that was trained on pictures.
        allow_unknown_words: Answer in spite of words that training never had, with a warning in the record.
        strict: Stop at the first query whose answer has a warning, as at any other bad row.
    """
    if (input is None) == (instruction is None) or (input is not None and (state, image) != (None, None)):
        raise InputError("give either --input FILE, or --instruction TEXT with its --state or --image")
    if input is None and layout != _DEFAULT_LAYOUT:
        raise InputError("the column options describe the file of --input, and do not apply to --instruction")
    if image is not None and not image.is_file():
        raise InputError(f"{image}: no such file")
    if draw is not None and (draw.is_dir() or draw.suffix.lower() != ".svg"):
        raise InputError(f"{draw}: --draw must name an SVG file, such as query.svg")
    queries: Iterable[tuple[str, Record]]
    if input is None:
        picture = {} if image is None else {"image": str(image)}
        queries = [("the query", {"instruction": instruction, "state": _state_text(state), **picture})]
    else:
        queries = read_queries(input, layout)

    bundle = load_bundle(model)
    if image is not None and not bundle.processor.reads_pictures:
        raise InputError(f"{model}: this model was not trained on pictures; give --state in place of --image")
    drawn: list[Record] = []
    answered = 0
    # A program that pipes in one query may wait for its answer before it sends the next.
    size = 1 if input == STANDARD_INPUT else QUERIES_AT_ONCE
    cores = 1 if input in (None, STANDARD_INPUT) or bundle.retriever is not None else usable_cores()

    def answer(batch: list[tuple[str, ParsedQuery]]) -> list[tuple[str, Any, Record]]:
        predictions = bundle.predict_parsed([parsed for _, parsed in batch], seed)
        return [
            (place, parsed.query.get("state"), prediction)
            for (place, parsed), prediction in zip(batch, predictions, strict=True)
        ]

    with mapping(answer, _checked_batches(bundle, queries, size, allow_unknown_words), cores) as batches:
        for place, entities, prediction in chain.from_iterable(batches):
            if strict:
                with located(place):
                    refuse_warned(prediction)
            print(json.dumps(prediction, ensure_ascii=False, default=str), flush=True)
            answered += 1
            if draw is not None and answered <= MOST_DRAWN:
                drawn.append(prediction | {"state": entities})
    if draw is not None:
        _write_drawing(draw, bundle, drawn, answered)
    elif not answered and input != STANDARD_INPUT:
        say(f"note: {input} has no queries")


def read_queries(path: Path, layout: QueryLayout = _DEFAULT_LAYOUT) -> Iterator[tuple[str, Record]]:
    """Each row and its place. A picture's path counts from the file's folder, or for a pipe from this one."""
    if path != STANDARD_INPUT and not path.exists():
        raise InputError(f"{path}: no such file")
    folder = path.parent if path.is_file() else Path()
    rows = read_records(path, layout, lambda note: say(f"note: {note}"))
    return ((place, _as_query(place, _with_picture_from(folder, row), layout)) for place, row in rows)


def _as_query(place: str, row: Record, layout: QueryLayout) -> Record:
    with located(place):
        return row | layout.query(row)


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


def _state_text(state: str | None) -> str | None:
    if state is None or state.lstrip()[:1] in ("", "[", "{"):
        return state
    try:
        return Path(state).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"--state is neither a JSON list nor a readable file: {error}") from None


def _checked_batches(
    bundle: DemoGenModel, queries: Iterable[tuple[str, Record]], size: int, allow_unknown_words: bool
) -> Iterator[list[tuple[str, ParsedQuery]]]:
    """Batches of valid queries. Those before a bad row are given out before its error is raised."""
    batch: list[tuple[str, ParsedQuery]] = []
    try:
        for place, query in queries:
            with located(place):
                batch.append((place, bundle.parse(query, allow_unknown_words)))
            if len(batch) == size:
                yield batch
                batch = []
    except InputError:
        yield batch
        raise
    yield batch


def main(arguments: list[str]) -> None:
    tyro.cli(predict, args=arguments, prog="demogen predict", config=(tyro.conf.FlagCreatePairsOff,))
