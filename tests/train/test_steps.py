"""Small languages of nested operations, with random names, in each of the usual notations."""

import csv
import gzip
import random

import pytest

from demogen.train.slices import find_program
from demogen.train.steps import learn_language
from demogen.train.workshop import Workshop
from modeling_demogen.compose_steps import Steps
from modeling_demogen.operations import run
from modeling_demogen.parts import DRAFT_WEIGHT, Draft, Query, Solver
from tests.reference import reference_file
from tests.train.test_goals import stored

UNARY = [lambda x: x[::-1], lambda x: x[-1:] + x[:-1], lambda x: x[:1] + x, lambda x: x + x[::-1][1:]]
BINARY = [lambda x, y: y + x, lambda x, y: x[:1] + y + x[1:], lambda x, y: y[::-1] + x[-2:]]
NOTATIONS = {
    "prefix": ("{0} {1}", "{0} {1} ; {2}"),
    "calls": ("{0}({1})", "{0}({1}, {2})"),
    "lisp": ("({0} {1})", "({0} {1} | {2})"),
    "postfix": ("{1} {0}", "{1} & {2} {0}"),
    "bracketed infix": ("{0} [{1}]", "[{1} {0} {2}]"),
}


class Made:
    def __init__(self, notation, seed, unary=UNARY):
        self.rng, self.notation = random.Random(seed), notation
        names = [f"w{number}" for number in self.rng.sample(range(100), 50)]
        self.operations = [(names.pop(), 1, one) for one in unary] + [(names.pop(), 2, one) for one in BINARY]
        self.values = names

    def value(self):
        actions = self.rng.choices(self.values, k=self.rng.randint(2, 5))
        return " ".join(actions), actions

    def draw(self, size):
        if not size:
            return self.value()
        if self.notation == "infix":
            return self.infix(size)
        name, arity, function = self.rng.choice(self.operations)
        left = self.rng.randrange(size) if arity == 2 else size - 1
        texts, arguments = zip(*map(self.draw, [left, size - 1 - left][:arity]), strict=True)
        return NOTATIONS[self.notation][arity - 1].format(name, *texts), function(*arguments)

    def infix(self, size):
        """Unary operations bind first; then one that leans right; then the two others, from the left."""
        unary, (tight, *loose) = self.operations[:-3], self.operations[-3:]
        kind = self.rng.choice(["unary", "tight", "loose"]) if size > 1 else None
        if not size:
            return self.value()
        if size == 1:
            name, arity, function = self.rng.choice(self.operations)
            texts, arguments = zip(*(self.value() for _ in range(arity)), strict=True)
            return " ".join([*texts[:-1], name, texts[-1]]), function(*arguments)
        if kind == "unary":
            (name, _, function), (text, actions) = self.rng.choice(unary), self.infix(size - 1)
            return (f"{name} ( {text} )" if self.rng.random() < 0.5 else f"{name} ( ( {text} ) )"), function(
                actions
            )
        chain = [self.value() for _ in range(3)]
        if kind == "tight":
            text = f" {tight[0]} ".join(text for text, _ in chain)
            return text, tight[2](chain[0][1], tight[2](chain[1][1], chain[2][1]))
        (text, actions), (name, _, function) = self.infix(size - 1), self.rng.choice(loose)
        last, result = self.infix(1)
        while any(f" {one[0]} " in last for one in loose):
            last, result = self.infix(1)
        return f"{text} {name} {last}", function(actions, result)

    def rows(self, count, sizes):
        pairs = (self.draw(self.rng.choice(sizes)) for _ in range(count))
        return [{"instruction": text, "actions": actions} for text, actions in pairs]


def fitted(rows, folder):
    part, loaded = Steps(), Steps()
    part.fit(Workshop(stored(folder, rows), None, folder))
    part.save(folder)
    loaded.load(folder)
    return loaded


def answered(part, rows, solver=None):
    queries = [Query({"instruction": row["instruction"]}) for row in rows]
    drafts = [Draft([]) for _ in rows]
    supports = part.propose(queries, drafts, solver)
    return list(zip(supports, part.compose(queries, drafts, supports), strict=True))


@pytest.mark.parametrize(("seed", "notation"), [*enumerate([*NOTATIONS, "infix"])])
def test_short_rows_teach_long_ones(notation, seed, tmp_path):
    made = Made(notation, seed)
    part, rows = fitted(made.rows(600, [1, 2, 3]), tmp_path), made.rows(30, [6, 8])
    assert part.held_out_accuracy == 1
    assert [votes[0].actions for _, votes in answered(part, rows)] == [row["actions"] for row in rows]
    assert part.weight > DRAFT_WEIGHT


@pytest.fixture(scope="module")
def sorting(tmp_path_factory):
    """No slices can sort."""
    made = Made("prefix", 0, [*UNARY, sorted])
    names = {function: name for name, _, function in made.operations}
    return (
        fitted(made.rows(600, [1, 2, 3]), tmp_path_factory.mktemp("sorting")),
        names[sorted],
        names[UNARY[0]],
    )


class Sorter(Solver):
    def solve(self, queries):
        return [Draft(sorted(query["instruction"].split()[1:]), 0.9) for query in queries]


def test_the_solver_takes_the_steps_that_no_program_explains(sorting):
    part, sort, reverse = sorting
    ((supports, (vote,)),) = answered(part, [{"instruction": f"{reverse} {sort} {reverse} b c a"}], Sorter())
    assert [(one["instruction"], " ".join(one["actions"]), one.get("confidence")) for one in supports] == [
        (f"{reverse} b c a", "a c b", None),
        (f"{sort} a c b", "a b c", 0.9),
        (f"{reverse} a b c", "c b a", None),
    ]
    tree = vote.evidence["derivation"]
    assert (tree["rule"], tree["parts"][0]["rule"]) == (f"{reverse} X1 → X1[::-1]", f"{sort} X1 → solver")
    assert vote.actions == ["c", "b", "a"]
    assert part.held_out_accuracy < 0.9


def test_samples_are_true_and_seeded(sorting):
    part, sort, _ = sorting
    pairs = part.sample(60, seed=1)
    assert len(pairs) == 60
    assert pairs == part.sample(60, seed=1) != part.sample(60, seed=2)
    lessons = [
        pair["instruction"].split() + pair["actions"] for pair in pairs if sort in pair["instruction"].split()
    ]
    assert lessons
    assert all(sorted(words[1 : len(words) // 2 + 1]) == words[len(words) // 2 + 1 :] for words in lessons)


def test_what_cannot_be_read_or_would_grow_without_bound_gets_no_vote(sorting):
    part, _, reverse = sorting
    doubling = next(
        one for one in part.language.operations if len(run(one.program or [], [[*"abc"]] * 2)) == 5
    )
    texts = [
        "a b",
        reverse,
        f"a {reverse}",
        f"{doubling.pattern[0]} " * 100 + "a b c",
        f"{reverse} " * 250 + "a",
    ]
    assert answered(part, [{"instruction": text} for text in texts]) == [([], [])] * len(texts)


def test_a_program_survives_a_few_wrong_rows():
    made = Made("prefix", 0)
    values = [made.value()[1] for _ in range(60)]
    examples = [([x], x[1:] + x[:1] if number % 15 else x) for number, x in enumerate(values)]
    assert list(map(str, find_program(examples))) == ["X1[1:]", "X1[:1]"]


def read(name):
    with gzip.open(reference_file(name), "rt", encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [row | {"actions": row["actions"].split()} for row in rows]


def test_other_kinds_of_data_have_no_operations(small_gscan):
    rng, words = random.Random(0), [f"w{number}" for number in range(30)]
    names = [rng.choice(["Ann", "Bob", "Cy"]) for _ in range(400)]
    extracted = [
        {"instruction": " ".join([*rng.sample(words, 4), name, *rng.sample(words, 2)]), "actions": [name]}
        for name in names
    ]
    for rows in (list(small_gscan.rows("train", 400)), extracted):
        assert not learn_language(rows, " ").operations


def test_the_operations_of_pcfg_set_are_found():
    language = learn_language(read("pcfg/productivity/train.tsv.gz")[:1500], " ")
    found = set(map(str, language.operations))
    assert len(found) == 10
    assert {"swap_first_last X1 → X1[-1:] X1[1:-1] X1[:1]", "prepend X1 , X2 → X2 X1"} <= found
