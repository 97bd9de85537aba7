"""`demogen prompt`."""

import json
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

import tyro

from demogen.commands.predict import STANDARD_INPUT, queries_or_errors, state_argument
from demogen.datasets_scripts.importing.layout import QueryLayout
from demogen.loading import load_bundle
from modeling_demogen import InputError
from modeling_demogen.modeling_bundle import QUERIES_AT_ONCE
from modeling_demogen.prompting import Prompting, prompt_records
from modeling_demogen.records import Record

_DEFAULT_LAYOUT, _DEFAULT_PROMPTING = QueryLayout(), Prompting()


def prompt(
    model: Annotated[str, tyro.conf.arg(metavar="MODEL")],
    /,
    input: Path | None = None,
    instruction: str | None = None,
    state: str | None = None,
    format: Literal["messages", "text"] = "messages",
    seed: int | None = None,
    prompting: Annotated[Prompting, tyro.conf.arg(name="")] = _DEFAULT_PROMPTING,
    layout: Annotated[QueryLayout, tyro.conf.arg(name="")] = _DEFAULT_LAYOUT,
) -> None:
    """Print one JSON line for each query, with its supports as a few-shot prompt for another model.

    A query needs no answer. If it has one, that is passed on as `completion`, and changes nothing else.

    Args:
        model: A bundle's folder or Hub id.
        input: Queries in any format of `data import`; - reads JSON Lines from standard input.
        instruction: A single query's instruction, in place of --input.
        state: Its state: a JSON list of entities, or a file that holds one.
        format: Give chat `messages`, or a plain `prompt`.
        seed: Seed of the supports. The default is the bundle's.
    """
    if (input is None) == (instruction is None) or (input is not None and state is not None):
        raise InputError("give either --input FILE, or --instruction TEXT with any --state")
    if input is None and layout != _DEFAULT_LAYOUT:
        raise InputError("the column options describe the file of --input, and do not apply to --instruction")
    queries: Iterable[tuple[str, Record | InputError]]
    if input is None:
        queries = [("the query", {"instruction": instruction, "state": state_argument(state)})]
    else:
        queries = queries_or_errors(input, layout)
    bundle, rows, refusals, printed = load_bundle(model), iter(queries), list[str](), 0
    while batch := list(islice(rows, 1 if input == STANDARD_INPUT else QUERIES_AT_ONCE)):
        for (_, row), record in zip(batch, prompt_records(bundle, batch, prompting, seed), strict=True):
            del record["prompt" if format == "messages" else "messages"]
            if record.get("refusal"):
                refusals.append(record["refusal"])
            elif not isinstance(row, InputError) and (answer := _answer(row, layout, bundle.separator)):
                record["completion"] = answer
            # Half a surrogate pair is valid in JSON and not in UTF-8, so it stays an escape.
            line = json.dumps(record, ensure_ascii=False, default=str).encode(errors="backslashreplace")
            print(line.decode(), flush=True)
            printed += 1
    if not printed and input != STANDARD_INPUT:
        raise InputError(f"{input}: there are no queries")
    if refusals:
        raise InputError(f"{len(refusals):,} of {printed:,} queries were refused. The first is {refusals[0]}")


def _answer(row: Record, layout: QueryLayout, separator: str) -> str | None:
    column = layout.find(row, "actions")
    answer = None if column is None else row[column]
    if isinstance(answer, list) and all(isinstance(action, str) for action in answer):
        return separator.join(answer)
    return answer if answer is None or isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def main(arguments: list[str]) -> None:
    tyro.cli(prompt, args=arguments, prog="demogen prompt")
