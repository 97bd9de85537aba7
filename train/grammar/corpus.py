"""Training pairs as strings with one character for each token, and what can be counted in them.

Strings make the inner loops of induction (find, replace, hash) single calls. A rule is a pair too, whose
slots are the characters of `SLOTS`. Tokens are numbered as they first occur, so no spelling decides anything.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import pairwise, product
from operator import and_

from modeling_demogen.form import CLOSERS, Form
from modeling_demogen.grammar import END, Rule, Symbol
from modeling_demogen.pieces import is_gap

SLOTS = "\0\1\2\3"
STOP = "\x7f"  # `END`
_FIRST_TOKEN = 0x80

TOKEN_COST, SLOT_COST = 8, 1
FORWARD_COST, BACKWARD_COST = 12, 2  # of each nat by which one side of a rule fails to predict the other
ALWAYS, CLOSING = 0.9, 0.03  # shares of rows
LONGEST_SEED, LONGEST_FRAME = 4, 16

Pair = tuple[str, str]
Tokens = tuple[tuple[str, ...], tuple[str, ...]]  # an instruction's words, and its answer's pieces

_SLOTS_AS_ONE = str.maketrans(SLOTS, SLOTS[0] * len(SLOTS))


class Corpus:
    """`pairs` are the rows, each ending in `STOP`."""

    def __init__(self, rows: Iterable[Tokens], form: Form) -> None:
        self.codes: dict[str, str] = {END: STOP}
        self.pairs = list(
            dict.fromkeys((self._code(words) + STOP, self._code(pieces)) for words, pieces in rows)
        )
        self.tokens = {code: token for token, code in self.codes.items()}
        self.marks = Marks(self, form)
        self._phrases, self._answers = (_Occurrences(side) for side in zip(*self.pairs, strict=True))
        self._costs: dict[Pair, float] = {}

    def _code(self, tokens: Iterable[str]) -> str:
        return "".join(self.codes.setdefault(token, chr(_FIRST_TOKEN + len(self.codes))) for token in tokens)

    def rule(self, pair: Pair) -> Rule:
        def symbols(side: str) -> tuple[Symbol, ...]:
            return tuple(ord(code) if code in SLOTS else self.tokens[code] for code in side)

        return Rule(*map(symbols, pair))

    def pairs_of(self, rules: Iterable[Rule]) -> list[Pair]:
        """Those of `rules` that have only this corpus's tokens."""
        codes: dict[Symbol, str] = dict([*self.codes.items(), *enumerate(SLOTS)])
        known = (rule for rule in rules if rule.phrase and codes.keys() >= {*rule.phrase, *rule.answer})
        return [("".join(map(codes.__getitem__, a)), "".join(map(codes.__getitem__, b))) for a, b in known]

    def cost(self, rule: Pair) -> float:
        """Its description length, which is higher if its two sides do not go together in the rows."""
        if rule not in self._costs:
            phrase, answer = (side.translate(_SLOTS_AS_ONE) for side in rule)
            slots = phrase.count(SLOTS[0]) + answer.count(SLOTS[0])
            asked, answered = self._phrases.rows_with(phrase), self._answers.rows_with(answer)
            both = max((asked & answered).bit_count(), 0.5)
            self._costs[rule] = (
                TOKEN_COST * (len(phrase) + len(answer) - slots)
                + SLOT_COST * slots
                + FORWARD_COST * math.log(max(asked.bit_count(), 1) / both)
                + BACKWARD_COST * math.log(max(answered.bit_count(), 1) / both)
            )
        return self._costs[rule]

    def frames(self) -> list[Pair]:
        """The rules that make any phrase a whole instruction, with or without a mark that closes many."""
        last = Counter(phrase[-2] for phrase, _ in self.pairs if len(phrase) > 2)
        closing = [
            mark for mark in last if mark in self.marks.all and last[mark] >= CLOSING * len(self.pairs)
        ]
        answer = self._around()
        return [(SLOTS[0] + mark + STOP, answer) for mark in ("", *closing)]

    def _around(self) -> str:
        """One slot, inside whatever all answers have around them and none has within."""
        answers = [answer for _, answer in self.pairs]
        start, end = _shared_start(answers), _shared_start([answer[::-1] for answer in answers])[::-1]
        for before, after in product(range(len(start), 0, -1), range(len(end) + 1)):
            parts = [answer[before : len(answer) - after] for answer in answers]
            own = set(start[:before]) - self.marks.all
            if own and all(part and own.isdisjoint(part) and self.marks.is_part(part) for part in parts):
                return start[:before] + SLOTS[0] + end[len(end) - after :]
        return SLOTS[0]

    def copies(self) -> list[Pair]:
        """Rules for the words and runs of words that their answers mostly repeat."""
        runs: dict[str, None] = {}
        for phrase, answer in self.pairs:
            start = 0
            while start < len(phrase):
                end = start
                while end < len(phrase) and phrase[start : end + 1] in answer:
                    end += 1
                runs |= dict.fromkeys([*phrase[start:end], phrase[start:end]])
                start = max(end, start + 1)
        parts = (run for run in runs if not self.marks.all.issuperset(run) and self.marks.is_part(run))
        return [(run, run) for run in parts if self._share(run, run) >= 0.5]

    def translations(self) -> list[Pair]:
        """Rules for the fewest words that practically always bring each piece of an answer."""
        example = {word: answer for phrase, answer in self.pairs for word in phrase}
        bringers: dict[str, list[str]] = defaultdict(list)
        for word, answer in example.items():
            if 2 <= self._phrases.rows_with(word).bit_count() < ALWAYS * len(self.pairs):
                brought = [run for run in self._runs(answer) if self._share(word, run) >= ALWAYS]
                if brought and word not in brought and word not in self.marks.all:
                    rarest = min(
                        brought, key=lambda run: (self._answers.rows_with(run).bit_count(), -len(run))
                    )
                    bringers[rarest].append(word)
        found = []
        for run, words in bringers.items():
            answered = self._answers.rows_with(run)
            left = answered if run in self.marks.all else answered & ~self._phrases.rows_with(run)
            for word in sorted(words, key=lambda word: -self._phrases.rows_with(word).bit_count()):
                asked = self._phrases.rows_with(word)
                elsewhere = (answered & ~asked).bit_count() / (len(self.pairs) - asked.bit_count())
                if elsewhere <= 0.3 and 2 * (asked & left).bit_count() > asked.bit_count():
                    found.append((word, run))
                    left &= ~asked
        return found

    def _runs(self, answer: str) -> list[str]:
        runs = (
            answer[start : start + size]
            for size in range(1, LONGEST_SEED + 1)
            for start in range(len(answer))
        )
        return [
            run
            for run in dict.fromkeys(runs)
            if self.marks.all.isdisjoint(run) or (len(run) == 1 and self.marks.is_part(run))
        ]

    def _share(self, phrase: str, answer: str) -> float:
        asked = self._phrases.rows_with(phrase)
        return (asked & self._answers.rows_with(answer)).bit_count() / asked.bit_count()


def _shared_start(answers: Sequence[str]) -> str:
    first, last = min(answers), max(answers)
    return next(first[:size] for size in range(len(first), -1, -1) if last.startswith(first[:size]))[
        :LONGEST_FRAME
    ]


class _Occurrences:
    """Sets of rows, as the bits of an integer. A row has a run of tokens if it has all its bigrams."""

    def __init__(self, sides: Sequence[str]) -> None:
        self._all = (1 << len(sides)) - 1
        self._rows: dict[str, int] = defaultdict(int)
        for number, side in enumerate(sides):
            bit = 1 << number
            for gram in {*side, *map("".join, pairwise(side))}:
                self._rows[gram] |= bit

    def rows_with(self, side: str) -> int:
        rows = self._all
        for run in side.split(SLOTS[0]):
            if run not in self._rows:
                self._rows[run] = reduce(
                    and_, (self._rows[a + b] for a, b in pairwise(run)), self._all * (len(run) != 1)
                )
            rows &= self._rows[run]
        return rows


class Marks:
    """Which runs of an answer can be a part of it, judged by what its punctuation does in training."""

    def __init__(self, corpus: Corpus, form: Form) -> None:
        codes = corpus.codes
        answers = [answer for _, answer in corpus.pairs if answer]
        self.all = {codes[t] for t in codes if is_gap(t) or (len(t) == 1 and not t.isalnum() and t != "_")}
        self._depths = {codes[m]: 1 for m in form.brackets if m in codes}
        self._depths |= {codes[CLOSERS[m]]: -1 for m in form.brackets if CLOSERS[m] in codes}
        self._quote = codes.get('"', "") if form.quotes else ""
        closers = {code for code, depth in self._depths.items() if depth < 0} | {self._quote}
        # Each mark's balance: how much oftener than not a part starts, or ends, where it stands.
        bigrams = Counter(bigram for answer in answers for bigram in pairwise(answer))
        starting, ending = Counter[str](), Counter[str]()
        for (before, mark), count in bigrams.items():
            starting[mark] += count if before in self.all and before not in closers else -count
        self._cannot_start = {mark for mark in self.all if starting[mark] <= 0} - {one[0] for one in answers}
        self._cannot_start -= {self._quote}
        for (mark, after), count in bigrams.items():
            ending[mark] += count if after in self._cannot_start else -count
        self._cannot_end = {mark for mark in self.all - closers if ending[mark] <= 0} - {
            one[-1] for one in answers
        }
        outside = Counter(code for answer in answers for code in set(self._outside_brackets(answer) or ""))
        self._inner = {code for code in self._cannot_start if outside[code] <= 0.01 * len(answers)}
        self._known: dict[str, bool] = {}

    def is_part(self, run: str) -> bool:
        """Its brackets close, and it neither starts, ends nor is divided by a mark that joins other parts."""
        if run not in self._known:
            outside = self._outside_brackets(run)
            self._known[run] = (
                outside is not None
                and run[0] not in self._cannot_start
                and run[-1] not in self._cannot_end
                and self._inner.isdisjoint(outside)
                and not (self._quote and run.count(self._quote) % 2)
            )
        return self._known[run]

    def _outside_brackets(self, run: str) -> str | None:
        depth, outside = 0, ""
        for code in run:
            if code in self._depths:
                depth += self._depths[code]
                if depth < 0:
                    return None
            elif not depth:
                outside += code
        return None if depth else outside
