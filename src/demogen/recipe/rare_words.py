"""The last stage of a run: note how training used its words, and teach those that were too rare to train on.

Nobody checks these rules, so the bar is higher than for `demogen teach`. Only `train` is read.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.storage import StoredDataset
from demogen.train.workshop import is_solved_by
from modeling_demogen import DemoGenModel
from modeling_demogen.lessons import Lesson
from modeling_demogen.modeling_bundle import QUERY_FIELDS
from modeling_demogen.parts import Query
from modeling_demogen.records import Record, clean_instruction
from modeling_demogen.rules import Fit, Pair, Rule, explain_most, has_phrase, without_phrase
from modeling_demogen.teaching import lesson_from
from modeling_demogen.usage import EDGE, Usage

RARE_SHARE, RARE_COUNT = 0.001, 10  # a word is rare up to the larger of this share and this many examples
SAMPLE = 8192  # examples that show the common words, and what ordinary actions look like
MOST_WORDS = 128  # of each kind, common and rare
MOST_EXAMPLES = 24  # for one word
AGREEMENT = 0.9  # of a word's examples that a rule must explain; the model's plain answer is sometimes wrong
ENOUGH = 5  # changed examples, which no chance would fit to one rule
RELIABLE = 0.8  # the bootstrap's exact match, below which its plain answers are no basis for a rule
CHECKED = 128  # examples on which that is measured
NOTES_SHOWN = 5
MOST_RARE = 16  # words. With more, rare words are ordinary, as names and numbers are in what people write


@dataclass
class _Word:
    """A word, and the numbers of some training rows that have it."""

    text: str
    count: int
    rows: list[int] = field(default_factory=list)
    phrase: str = ""


def teach_rare_words(bundle: DemoGenModel, data: StoredDataset, adopt: bool = True) -> list[Lesson]:
    """Give the bundle its `usage`, and if `adopt` a rule for each rare word that soundly follows one."""
    instructions: Counter[str] = Counter()
    for table in data.tables("train", ["instruction"]):
        instructions.update(table["instruction"].to_pylist())
    counts, followers = _count_words(instructions)
    bundle.usage = Usage(followers)
    most = max(RARE_COUNT, RARE_SHARE * data.sizes["train"])
    rare = {word: _Word(word, count) for word, count in counts.items() if count <= most}

    sampled = _texts(data, data.sample("train", SAMPLE, bundle.config.seed))
    ordinary = {n: row for n, row in sampled.items() if rare.keys().isdisjoint(row["instruction"].split(" "))}
    if bundle.solver.words is None:
        actions = Counter(action for row in sampled.values() for action in set(row["actions"]))
        bundle.usage.actions = sorted(action for action, count in actions.items() if count > RARE_COUNT)
        if len(rare) > MOST_RARE:
            kept = {word: after - rare.keys() for word, after in followers.items() if word not in rare}
            bundle.usage.followers = kept
            return []
    if bundle.solver.words is None and is_solved_by(bundle.parts.values()):
        return []  # a rule could only spoil such answers
    checked = list(ordinary)[:: max(1, len(ordinary) // CHECKED)]
    if not checked or _exact_match(bundle, list(_rows(data, checked).values())) < RELIABLE:
        if rare and adopt:
            say("teaching: no rare word is taught, as the solver is not reliable on common ones")
        return []
    common = [_Word(word, count) for word, count in counts.most_common() if word not in rare]
    _note_wrapping(bundle, data, _with_phrases(bundle.usage, common, ordinary)[:MOST_WORDS])
    if not (rare and adopt):
        return []

    having = [text for text in instructions if not rare.keys().isdisjoint(clean_instruction(text).split(" "))]
    texts = _texts(data, _find_rows(data, having, rare))
    lessons = _lessons(
        bundle, data, list(rare.values()), texts, ordinary, {*map(clean_instruction, instructions)}
    )
    bundle.set_rules([lesson.rule for lesson in lessons])
    for lesson in lessons:
        say(f"teaching: {lesson}")
    taught = {word for lesson in lessons for word in lesson.rule.phrase.split(" ")}
    if left := sorted(rare.keys() - taught):
        more = f" and {len(left) - NOTES_SHOWN} more" * (len(left) > NOTES_SHOWN)
        say(f"teaching: no sound rule for {', '.join(map(repr, left[:NOTES_SHOWN]))}{more}; left as trained")
    return lessons


def _count_words(instructions: Counter[str]) -> tuple[Counter[str], dict[str, set[str]]]:
    """In how many examples each word is, and which words follow it."""
    counts: Counter[str] = Counter()
    pairs: set[tuple[str, str]] = set()
    for instruction, count in instructions.items():
        words = clean_instruction(instruction).split(" ")
        for word in dict.fromkeys(words):
            counts[word] += count
        pairs.update(pairwise([EDGE, *words, EDGE]))
    followers = defaultdict(set)
    for word, follower in pairs:
        followers[word].add(follower)
    return counts, dict(followers)


def _find_rows(data: StoredDataset, instructions: list[str], words: Iterable[str]) -> list[int]:
    """The first rows, among those with these instructions, of each of these words."""
    wanted, needed = pa.array(instructions), dict.fromkeys(words, MOST_EXAMPLES)
    numbers, start = set(), 0
    for table in data.tables("train", ["instruction"]):
        is_wanted = pc.is_in(table["instruction"], wanted)
        places = np.flatnonzero(is_wanted.to_numpy()) + start
        for number, text in zip(
            places.tolist(), table["instruction"].filter(is_wanted).to_pylist(), strict=True
        ):
            for word in set(clean_instruction(text).split(" ")):
                if needed.get(word):
                    needed[word] -= 1
                    numbers.add(number)
        start += len(table)
    return sorted(numbers)


def _texts(data: StoredDataset, numbers: Iterable[int]) -> dict[int, Record]:
    """Rows without their states, which are most of the cost of reading."""
    return _rows(data, numbers, ["instruction", "actions"])


def _rows(
    data: StoredDataset, numbers: Iterable[int], columns: Sequence[str] = (*QUERY_FIELDS, "actions")
) -> dict[int, Record]:
    wanted = sorted({*map(int, numbers)})
    rows = data.take("train", wanted, [name for name in columns if name in data.schema.names]).to_pylist()
    return {
        number: row | {"instruction": clean_instruction(row["instruction"])}
        for number, row in zip(wanted, rows, strict=True)
    }


def _with_phrases(usage: Usage, words: Iterable[_Word], texts: dict[int, Record]) -> list[_Word]:
    """Give each word its rows. Return those in a phrase that an instruction can do without, one for each."""
    rows = defaultdict(list)
    for number, row in texts.items():
        for text in set(row["instruction"].split(" ")):
            rows[text].append(number)
    found: dict[str, _Word] = {}
    for word in words:
        # Evenly spread, because a file may be sorted by instruction.
        word.rows = rows[word.text][:: max(1, len(rows[word.text]) // MOST_EXAMPLES)][:MOST_EXAMPLES]
        instructions = [texts[number]["instruction"] for number in word.rows]
        if instructions and (phrase := usage.optional_phrase(instructions, word.text)):
            word.phrase = phrase
            found.setdefault(phrase, word)
    return list(found.values())


def _answers(bundle: DemoGenModel, queries: Sequence[Record]) -> list[list[str]]:
    """The solver's, which take a twentieth of the time of the whole bundle's."""
    asked = [Query({name: row[name] for name in QUERY_FIELDS if name in row}) for row in queries]
    return [draft.actions for draft in bundle.solver.solve(asked)] if asked else []


def _exact_match(bundle: DemoGenModel, rows: Sequence[Record]) -> float:
    answers = _answers(bundle, rows)
    return sum(answer == row["actions"] for answer, row in zip(answers, rows, strict=True)) / len(rows)


def _explained(
    bundle: DemoGenModel, words: Sequence[_Word], rows: dict[int, Record]
) -> list[tuple[_Word, list[Fit], list[Pair]]]:
    """The words whose examples agree on a rule, with its fits and the pairs that they explain."""
    queries = [
        rows[number] | {"instruction": without_phrase(rows[number]["instruction"], word.phrase)}
        for word in words
        for number in word.rows
    ]
    answers, found = iter(_answers(bundle, queries)), []
    for word in words:
        pairs = [Pair(tuple(next(answers)), tuple(rows[number]["actions"])) for number in word.rows]
        fits, kept = explain_most(pairs)
        if len(kept) >= AGREEMENT * len(pairs):
            found.append((word, fits, kept))
    return found


def _note_wrapping(bundle: DemoGenModel, data: StoredDataset, words: Sequence[_Word]) -> None:
    rows = _rows(data, (number for word in words for number in word.rows))
    shortest = {
        word.phrase: min(
            fits, key=lambda fit: (len(fit.prefix + fit.suffix), fit.early, fit.prefix, fit.suffix)
        )
        for word, fits, pairs in _explained(bundle, words, rows)
        if sum(pair.is_changed for pair in pairs) >= ENOUGH
    }
    # Training may never pair a word with some action. That one counts as wrapped, unless only words add it.
    added = {action for fit in shortest.values() for action in fit.prefix + fit.suffix}
    for phrase, fit in sorted(shortest.items(), key=lambda entry: -len(entry[1].wrapped | entry[1].spared)):
        wraps = fit.wrapped | (set(bundle.symbols) - fit.spared - added)
        bundle.usage.wrapping[phrase] = {"wraps": sorted(wraps), "spares": sorted(fit.spared)}
        bundle.usage.rules.append(Rule(phrase, tuple(sorted(wraps)), fit.prefix, fit.suffix, fit.early))


def _patterns(actions: Sequence[str]) -> set[tuple[str, ...]]:
    return set(zip([EDGE, *actions], [*actions, EDGE], [*actions[1:], EDGE, EDGE], strict=False))


def _lessons(
    bundle: DemoGenModel,
    data: StoredDataset,
    rare: Sequence[_Word],
    texts: dict[int, Record],
    ordinary: dict[int, Record],
    trained: Collection[str],
) -> list[Lesson]:
    """Leaving out a rare synonym changes the answer too, and some rule may fit that change by chance.

    So a rule needs several examples that the model gets wrong, or else three actions in a row that no
    ordinary example has, which no synonym of a common word could cause.
    """
    patterns = Counter(pattern for row in ordinary.values() for pattern in _patterns(row["actions"]))
    # Good and Turing's estimate of the chance that one more ordinary example would have a new pattern.
    is_telling = (1 + sum(count == 1 for count in patterns.values())) / len(ordinary) <= 0.01

    def is_novel(actions: Sequence[str]) -> bool:
        return is_telling and not _patterns(actions) <= patterns.keys()

    words = _with_phrases(bundle.usage, rare, texts)
    odd_rows = {number for number, row in texts.items() if is_novel(row["actions"])}
    novel = {word.text for word in rare if odd_rows.intersection(word.rows)}
    always_novel = {word.text for word in rare if odd_rows.issuperset(word.rows)}

    def is_bystander(word: _Word) -> bool:
        """Filler that only occurs beside the true cause would fit the same rule."""
        rests = [without_phrase(texts[n]["instruction"], word.phrase) for n in word.rows if n in odd_rows]
        return bool(rests) and all(always_novel.intersection(rest.split(" ")) for rest in rests)

    for word in words:
        if word.text not in novel:  # in a new wording, the model may have missed any of the other words
            word.rows = [
                n for n in word.rows if without_phrase(texts[n]["instruction"], word.phrase) in trained
            ]
    hopeful = [w for w in words if (w.text in novel or len(w.rows) >= ENOUGH) and not is_bystander(w)]
    hopeful = sorted(hopeful, key=lambda word: (word.text not in novel, word.count))[:MOST_WORDS]
    rows = _rows(data, (number for word in hopeful for number in word.rows))
    lessons: list[Lesson] = []
    for word, fits, pairs in _explained(bundle, hopeful, rows):
        is_new = any(is_novel(pair.shown) for pair in pairs if pair.is_changed)
        if not is_new and sum(pair.is_changed for pair in pairs) < ENOUGH:
            continue
        # A model may know a handful of examples by heart, so its answers to those prove nothing.
        is_unlearnable = is_new and word.count <= RARE_COUNT
        if not is_unlearnable and _exact_match(bundle, [rows[number] for number in word.rows]) >= 0.5:
            continue
        if not any(has_phrase(word.phrase, lesson.rule.phrase) for lesson in lessons):
            lessons.append(lesson_from(word.phrase, fits, pairs, bundle.usage, bundle.symbols))
    return lessons
