"""`demogen teach`."""

from pathlib import Path
from typing import Annotated

import tyro

from demogen.commands.predict import read_queries
from demogen.datasets_scripts.importing.answer_forms import read_actions
from demogen.datasets_scripts.importing.layout import Layout
from demogen.datasets_scripts.runtime.files import atomic
from demogen.datasets_scripts.runtime.processes import say
from demogen.loading import load_bundle
from modeling_demogen import InputError
from modeling_demogen.taught_examples import Example, read_example

_DEFAULT_LAYOUT = Layout()


def teach(
    model: Annotated[str, tyro.conf.arg(metavar="MODEL")],
    /,
    examples: Path,
    out: Path,
    phrase: str | None = None,
    layout: Annotated[Layout, tyro.conf.arg(name="")] = _DEFAULT_LAYOUT,
    keep_action_case: bool = False,
) -> None:
    """Learn a rule for each new word or phrase, print it, and write a bundle that also knows it.

    Args:
        model: A bundle's folder or Hub id. It is left as it is.
        examples: Examples with their actions, one or more for each new phrase, in any format of predict.
        out: The new bundle's folder.
        phrase: The one phrase to teach. The default is each example's unknown words.
        keep_action_case: Take an action that differs from a known one only in letter case for a new one.
    """
    if out.is_file() or any(out.glob("*")):
        raise InputError(f"{out} is in the way of the new bundle; choose another --out")
    if not (read := _read_examples(examples, layout, keep_action_case)):
        raise InputError(f"{examples}: there are no examples")
    bundle = load_bundle(model)
    was_scored = hasattr(bundle.config, "results")
    lessons = bundle.teach(read, phrase)
    with atomic(out.resolve()) as scratch:
        bundle.save_pretrained(scratch)
    print(*lessons, sep="\n")
    if not bundle.usage.followers:
        say("note: this bundle keeps no record of its training, which would help to choose among rules")
    if was_scored and not hasattr(bundle.config, "results"):
        say(
            "note: its card has no scores, since its rules changed; `demogen evaluate --record` adds new ones"
        )
    say(f"The new bundle is in {out}.")


def _read_examples(path: Path, layout: Layout, keep_action_case: bool) -> list[Example]:
    rows = list(read_queries(path, layout))
    examples = [
        read_example(place, row | {"actions": actions})
        for (place, row), actions in zip(rows, read_actions(rows, layout), strict=True)
    ]
    return [example._replace(as_written=keep_action_case) for example in examples]


def main(arguments: list[str]) -> None:
    tyro.cli(teach, args=arguments, prog="demogen teach", config=(tyro.conf.FlagCreatePairsOff,))
