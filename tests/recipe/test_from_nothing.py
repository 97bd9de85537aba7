"""Each recipe, trained from nothing on a task so easy that any CPU learns it."""

import json
import random
from itertools import product

import pytest

from demogen.cli import main
from demogen.recipe.recipes import PARTS
from modeling_demogen import DemoGenModel
from modeling_demogen.parts import Query
from tests.comparing import assert_same_records
from tests.helpers import demogen

VERBS, ADVERBS, THINGS = ["poke", "lift", "wipe"], ["", "loudly", "warily"], ["cup", "pot", "jar"]
HELD_OUT = ("lift", "loudly")
BUDGETS = {
    "grid": ["--preset", "tiny", "--bootstrap.steps", "200", "--icl.steps", "10", "--icl.examples", "16"],
    "text": ["--bootstrap.steps", "150", "--bootstrap.voters", "1"],
}


def example(recipe, verb, adverb, rng):
    """An adverb puts its own action before the verb's. On a grid the agent first walks to the thing."""
    thing = rng.choice(THINGS)
    work = [*adverb.upper().split(), verb.upper()]
    if recipe == "text":
        name = "".join(rng.choices("abcdefghijklmnop", k=6)).title()
        return {
            "instruction": f"{verb} the {thing} of {name} {adverb}".strip(),
            "actions": [name, thing, *work],
        }
    columns = dict(zip(THINGS, rng.sample(range(1, 6), 3), strict=True))
    row = rng.randrange(5)
    state = [{"kind": kind, "row": row, "column": column} for kind, column in {"me": 0, **columns}.items()]
    actions = ["step"] * columns[thing] + work
    return {"instruction": f"{verb} the {thing} {adverb}".strip(), "state": state, "actions": actions}


@pytest.fixture(scope="module", params=list(BUDGETS))
def trained(request, tmp_path_factory):
    recipe, folder, rng = request.param, tmp_path_factory.mktemp(request.param), random.Random(0)
    seen = [pair for pair in product(VERBS, ADVERBS) if pair != HELD_OUT]
    splits = {"train": seen * 100, "dev": seen * 5, "test": [HELD_OUT] * 20}
    rows = {split: [example(recipe, *pair, rng) for pair in pairs] for split, pairs in splits.items()}
    for split, found in rows.items():
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in found))
    out = tmp_path_factory.mktemp("run")
    main(["data", "import", str(folder), "--out", str(out / "data")])
    main(["run", "--data", str(out / "data"), "--out", str(out / "run"), *BUDGETS[recipe]])
    return recipe, out / "run", DemoGenModel.from_pretrained(out / "run" / "model"), rows


def test_the_data_chooses_the_recipe_which_answers_a_held_out_combination(trained):
    recipe, run, bundle, _ = trained
    results = json.loads((run / "results.json").read_text())
    assert (results["recipe"], bundle.part_names) == (
        recipe,
        (PARTS[recipe][0], *map(list, PARTS[recipe][1:])),
    )
    assert results["splits"]["test"]["exact_match"] >= 0.8
    assert results["splits"]["test"]["familiar"] == 0


def test_saved_again_it_keeps_its_answers_and_scores(trained, tmp_path):
    _, _, bundle, rows = trained
    bundle.save_pretrained(tmp_path)
    again, queries = DemoGenModel.from_pretrained(tmp_path), rows["dev"][:2] + rows["test"][:2]
    assert_same_records(again.predict(queries), bundle.predict(queries))
    assert again.config.results["measured_on"] == again.fingerprint()


def test_no_part_sees_the_answer_or_depends_on_the_batch(trained):
    _, _, bundle, rows = trained
    queries = rows["dev"][:2] + rows["test"][:2]
    assert not any("actions" in bundle.parse(row).query for row in queries)
    assert_same_records(
        [bundle.predict(row | {"actions": ["x"]}) for row in queries], bundle.predict(queries)
    )
    skipping = bundle.predict_parsed([*map(bundle.parse, queries)], list_supports=False)
    assert [one["text"] for one in skipping] == [one["text"] for one in bundle.predict(queries)]


def test_no_proposer_shows_the_query_itself(trained):
    _, _, bundle, rows = trained
    queries = [Query({name: row[name] for name in row.keys() - {"actions"}}) for row in rows["test"][:3]]
    shown = 0
    for proposer in bundle.answering().proposers.values():
        found = proposer.propose(queries, bundle.solver.solve(queries), bundle.solver)
        for query, supports in zip(queries, found, strict=True):
            assert query["instruction"] not in [one["instruction"] for one in supports if "state" not in one]
            shown += len(supports)
    assert shown


def test_it_can_be_taught_a_synonym(trained, capsys, tmp_path):
    _, run, _, rows = trained
    first, second, *_ = (row for row in rows["dev"] if row["instruction"].startswith("poke"))
    (tmp_path / "new.jsonl").write_text(json.dumps(first).replace("poke", "prod"))
    status, _, messages = demogen(
        capsys, "teach", run, "--examples", tmp_path / "new.jsonl", "--out", tmp_path / "b"
    )
    assert status == 0, messages
    query = second | {"instruction": second["instruction"].replace("poke", "prod")}
    answer = DemoGenModel.from_pretrained(tmp_path / "b").predict(query)
    assert (answer["actions"], answer["rules"][0]["phrase"]) == (second["actions"], "prod")
