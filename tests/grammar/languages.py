"""Small invented languages, each drawn from a seed, with short rows to train on and long ones to answer."""

import random
from types import SimpleNamespace

from demogen.train.held_out import hard_rows
from demogen.train.workshop import Trial
from modeling_demogen.parts import Query
from modeling_demogen.propose_grammar import GrammarPart


class Language:
    """Words, then one-place operators, then two-place operators of two precedences that nest to the right.

    An operator's answer has its arguments in any order, perhaps twice, and perhaps a symbol of its own.
    """

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.names = (
            f"{letter}{number}"
            for letter, number in zip("ws" * 400, dice.sample(range(1000), 800), strict=True)
        )
        self.has_brackets = dice.random() < 0.5
        self.is_prefix = dice.random() < 0.5
        self.words = {
            next(self.names): [next(self.names) for _ in range(dice.choice([1, 1, 2]))]
            for _ in range(dice.randint(4, 10))
        }
        self.unary = {next(self.names): self._template([0]) for _ in range(dice.randint(1, 3))}
        self.tight = {next(self.names): self._template([0, 1]) for _ in range(dice.randint(1, 2))}
        self.loose = {
            next(self.names): self._template([0, 1], repeats=False) for _ in range(dice.randint(1, 2))
        }

    def _template(self, slots, repeats=True):
        slots = slots + self.dice.choices(slots, k=self.dice.choice([0, 1]) * repeats)
        self.dice.shuffle(slots)
        if self.has_brackets:
            return [next(self.names), "(", *[part for slot in slots for part in (slot, ",")][:-1], ")"]
        if self.dice.random() < 0.5:
            slots.insert(self.dice.randint(0, len(slots)), next(self.names))
        return slots

    def _applied(self, operators, *arguments):
        name = self.dice.choice(list(operators))
        answer = [t for s in operators[name] for t in (arguments[s][1] if isinstance(s, int) else [s])]
        if len(arguments) == 2:
            return [*arguments[0][0], name, *arguments[1][0]], answer
        return [name, *arguments[0][0]] if self.is_prefix else [*arguments[0][0], name], answer

    def _term(self):
        word = self.dice.choice(list(self.words))
        term = [word], self.words[word]
        return self._applied(self.unary, term) if self.dice.random() < 0.4 else term

    def _clause(self):
        return (
            self._applied(self.tight, self._term(), self._term())
            if self.dice.random() < 0.4
            else self._term()
        )

    def _sentence(self, clauses):
        clause = self._clause()
        return clause if clauses == 1 else self._applied(self.loose, clause, self._sentence(clauses - 1))

    def rows(self, count, clauses):
        pairs = (self._sentence(self.dice.choice(clauses)) for _ in range(count))
        return [{"instruction": " ".join(words), "actions": answer} for words, answer in pairs]


def rows_of(*pairs):
    return [{"instruction": instruction, "actions": answer.split()} for instruction, answer in pairs]


def fitted(train, dev=(), seed=0):
    """A grammar as a run trains it."""
    hard = hard_rows(train, seed)
    trial = Trial([row for at, row in enumerate(train) if at not in hard], [train[at] for at in sorted(hard)])
    workshop = SimpleNamespace(
        train=train, dev=list(dev), trial=trial, spare=[], seed=seed, data=SimpleNamespace(separator=" ")
    )
    part = GrammarPart()
    part.fit(workshop)
    part.finish(workshop)
    return part


def votes(part, *instructions):
    return part.compose([Query({"instruction": text}) for text in instructions], [], [])


def answers(part, rows):
    return [
        found[0].actions if found else None for found in votes(part, *(row["instruction"] for row in rows))
    ]
