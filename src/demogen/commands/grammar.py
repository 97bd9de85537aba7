"""`demogen grammar`."""

from typing import Annotated

import tyro

from demogen.datasets_scripts.runtime.processes import say
from demogen.loading import load_bundle
from modeling_demogen.records import InputError


def grammar(model: Annotated[str, tyro.conf.arg(metavar="MODEL")], /, number: int = 1) -> None:
    """Print the rules that a bundle induced, most used first, each after its count in the rows that it read.

    X1 to X4 are slots. "(copied)" stands for the rare words that an answer repeats, which are not stored.

    Args:
        model: A bundle's folder or Hub id.
        number: Which of the bundle's grammars to print. The first did best on the held-out rows.
    """
    part = load_bundle(model).parts.get("grammar")
    if part is None:
        raise InputError(f"{model}: this bundle has no grammar; `demogen run --recipe text` induces one")
    grammars = part.committee.grammars
    if not grammars:
        raise InputError(f"{model}: no grammar was kept, because {part.aside}")
    if not 1 <= number <= len(grammars):
        raise InputError(f"--number is {number}; it must be from 1 to {len(grammars)}")
    chosen = grammars[number - 1]
    say(f"grammar {number} of {len(grammars)}; held-out exact match {part.held_out_accuracy:.3f}")
    if chosen.ignored:
        say(f"it skips these words: {' '.join(sorted(chosen.ignored))}")
    for count, rule in sorted(zip(chosen.uses, chosen.rules, strict=True), key=lambda pair: -pair[0]):
        if count and not rule.does_nothing:
            text = "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in str(rule))
            print(f"{count:6}  {text}{'  (a whole instruction)' * rule.is_whole}")


def main(arguments: list[str]) -> None:
    tyro.cli(grammar, args=arguments, prog="demogen grammar")
