"""What teaching found for a phrase, and how that is told to the user."""

from dataclasses import dataclass
from typing import NamedTuple

from .rules import Actions, BaseRule, Swap, listed

MOST_RIVALS_SHOWN = 3


class Rival(NamedTuple):
    rule: BaseRule
    decided_by: Actions = ()  # an answer without the phrase, which two wrapping rules rewrite differently


@dataclass(frozen=True)
class Lesson:
    """What was learned of one phrase. Printing it gives the rule in plain words, and what is still open.

    Attributes:
        rivals: Other rules that explain every example and disagree with `rule` elsewhere, likeliest first.
        like: A trained phrase whose set of actions `rule` took over.
        spares: Rules for a query that already has the stand-in of `rule`.
        set_aside: The place of an example that the model answers otherwise, even but for the phrase.
    """

    rule: BaseRule
    examples: int
    rivals: tuple[Rival, ...] = ()
    like: str | None = None
    spares: tuple[Swap, ...] = ()
    set_aside: str | None = None

    def __str__(self) -> str:
        phrase, plural = self.rule.phrase, "s" * (self.examples > 1)
        lines = [f"{phrase!r}, from {self.examples} example{plural}: {self.rule.in_words()}."]
        if self.set_aside:
            lines.append(
                f"  It does not explain {self.set_aside}: that example or the model's answer is wrong."
            )
        if self.spares:
            others = " or ".join(repr(spare.stand_in) for spare in self.spares)
            lines.append(f"  In a query that has {self.rule.stand_in!r} too, it is read as {others}.")
        if self.rivals:
            why = "it is the likeliest" if self.rule.stand_in else "it is the simplest"
            why = f"training's {self.like!r} treats these actions alike" if self.like else why
            lines.append(f"  This rule was taken because {why}. Others fit too:")
        for rival in self.rivals[:MOST_RIVALS_SHOWN]:
            lines += [
                f"  - {rival.rule.in_words()}.",
                f"    To decide, add an example {self._advice(rival)}.",
            ]
        if len(self.rivals) > MOST_RIVALS_SHOWN:
            lines.append(f"  - and {len(self.rivals) - MOST_RIVALS_SHOWN} more.")
        return "\n".join(lines)

    def _advice(self, rival: Rival) -> str:
        if rival.decided_by:
            return f"whose answer without {self.rule.phrase!r} has {listed(rival.decided_by)}"
        taken, other = self.rule, rival.rule
        if isinstance(taken, Swap) and isinstance(other, Swap):
            counts = f"more or fewer {taken.old!r} than {other.stand_in!r} would give {other.old!r}"
            return f"in which {taken.stand_in!r} would give {counts}"
        if taken.stand_in and other.stand_in:
            return f"in which {taken.stand_in!r} and {other.stand_in!r} would give different actions"
        return "with other words and another state"
