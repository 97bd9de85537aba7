"""The solver that copies, trained for a few seconds on small tasks."""

import json
import random
from types import SimpleNamespace

import pytest
import torch

from demogen.datasets_scripts.importing.importer import import_dataset
from demogen.train import copying
from demogen.train.settings import BootstrapTraining
from demogen.train.workshop import Trial, Workshop
from modeling_demogen.configuration_demogen import BootstrapSettings
from modeling_demogen.parts import Query
from modeling_demogen.pieces import words_of
from modeling_demogen.processing_copying import collate
from modeling_demogen.records import InputError
from modeling_demogen.solver_copying import CopyingSolver
from modeling_demogen.symbols import Symbols, pieces_in

PRIVATE = {"instruction": "ring Zbigniewa on 5", "actions": '{"tool": "secretline", "who": "Zbigniewa"}'}


def name(rng):
    return "".join(rng.choices("abcdefghiklmnoprstu", k=rng.randint(3, 7))).title()


def request(rng):
    who, number = " ".join(name(rng) for _ in range(rng.randint(1, 3))), rng.randint(1, 99999)
    verb, tool = rng.choice([("pay", "money"), ("ring", "phone")])
    call = {"tool": tool, "who": who, "number": number}
    return {"instruction": f"{verb} {who} on {number}", "actions": json.dumps(call)}


def lookup(rng):
    state = [
        {"name": name(rng), "code": name(rng), "heat": rng.choice([0, 60]) + 30 * rng.random()} for _ in "abc"
    ]
    asked = rng.choice(state)
    actions = f"{'cool' if asked['heat'] > 45 else 'warm'} {asked['code']}"
    return {"instruction": f"fix {asked['name'].lower()}", "state": state, "actions": actions}


def stored(folder, train, dev):
    for split, rows in (("train", train), ("dev", dev)):
        (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return import_dataset(folder, folder.with_name(f"{folder.name}-data"))


def workshop_for(data, folder, teachers=(), **settings):
    model = BootstrapSettings(hidden_size=32, encoder_layers=1, decoder_layers=1)
    defaults = {"batch_size": 24, "learning_rate": 0.02, "warmup_steps": 5, "model": model}
    bootstrap = BootstrapTraining(**defaults | settings)
    return Workshop(data, SimpleNamespace(bootstrap=bootstrap), folder, teachers=lambda: teachers)


def fitted(workshop):
    solver = CopyingSolver()
    solver.fit(workshop)
    return solver


def texts(solver, *instructions):
    return [
        " ".join(draft.actions) for draft in solver.solve([Query({"instruction": i}) for i in instructions])
    ]


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    rng = random.Random(0)
    rows = [request(rng) for _ in range(500)]
    return stored(tmp_path_factory.mktemp("calls"), [*rows[:300], PRIVATE], rows[300:])


@pytest.fixture(scope="module")
def solver(calls, tmp_path_factory):
    return fitted(workshop_for(calls, tmp_path_factory.mktemp("run"), steps=100))


@pytest.fixture(scope="module")
def untrained(calls, tmp_path_factory):
    return fitted(
        workshop_for(calls, tmp_path_factory.mktemp("run"), steps=1, voters=2, max_output_tokens=12)
    )


def test_new_names_and_numbers_are_copied_with_their_spelling(solver):
    assert texts(solver, "pay Zoë McAdam on 123456", "Ring İpek on 12346") == [
        '{"tool": "money", "who": "Zoë McAdam", "number": 123456}',
        '{"tool": "phone", "who": "İpek", "number": 12346}',
    ]


def test_only_a_new_word_that_is_not_copied_is_warned_of(solver):
    queries = [Query({"instruction": f"{verb} Ottilie on 7!"}) for verb in ("pay", "Zbigniewa", "reimburse")]
    drafts = solver.solve([queries[0]] * 3)
    solver.review(queries, drafts)
    assert [draft.warnings for draft in drafts] == [
        [],
        [],
        ["training never had the word 'reimburse', and it was not copied"],
    ]


def test_a_new_verb_is_not_taken_for_part_of_a_name(solver):
    assert "" in solver.vocabulary.wording_after
    assert "pay" not in solver.vocabulary.wording_after
    queries = [Query({"instruction": f"{verb} Korla on 12"}) for verb in ("Ping", "wire", "Reimburse")]
    drafts = solver.solve(queries)
    solver.review(queries, drafts)
    for query, draft in zip(queries, drafts, strict=True):
        verb = query["instruction"].split()[0]
        assert verb.lower() not in " ".join(draft.actions).lower()
        assert f"training never had the word {verb!r}, and it was not copied" in draft.warnings


def test_a_saved_solver_answers_alike_and_holds_no_rare_word(solver, tmp_path):
    solver.save(tmp_path)
    loaded = CopyingSolver()
    loaded.load(tmp_path)
    queries = [Query({"instruction": "pay Ann on 3"}), Query({"instruction": "what"})]
    assert loaded.alternatives(queries, 3) == solver.alternatives(queries, 3)
    saved = b"".join(path.read_bytes() for path in tmp_path.iterdir()).lower()
    assert b"money" in saved
    assert b"zbigniewa" not in saved
    assert b"secretline" not in saved


def test_the_best_drafts_are_distinct_and_have_their_teacher_forced_probability(solver):
    queries = [Query({"instruction": text}) for text in ("pay Bo on 1", "ring Ann Bea Cole on 22")]
    for query, drafts in zip(queries, solver.alternatives(queries, 3), strict=True):
        assert len({tuple(draft.actions) for draft in drafts}) == 3
        assert drafts[0].probability >= drafts[1].probability >= drafts[2].probability
        example = copying.Example({**query, "actions": drafts[0].actions}, solver, {})
        alone = solver.networks[0](**collate([example.arrays], torch.device("cpu"))).log_probabilities
        assert alone.sum().exp().item() == pytest.approx(drafts[0].probability, rel=1e-4)


def test_even_an_untrained_solver_writes_valid_json(untrained):
    rng = random.Random(1)
    queries = [Query({"instruction": "".join(rng.choices('ab1 "\\{}[]:,', k=12)) + "x"}) for _ in range(20)]
    for drafts in untrained.alternatives(queries, 2):
        assert drafts
        for draft in drafts:
            json.loads(" ".join(draft.actions))


def test_what_cannot_be_read_is_refused(untrained):
    with pytest.raises(InputError, match="5000 words and marks; the limit is 4096"):
        untrained.check(Query({"instruction": "东" * 5000}))
    with pytest.raises(InputError, match="reads no pictures"):
        untrained.check(Query({"instruction": "pay", "image": "a.png"}))


def test_a_state_is_matched_copied_from_and_read_as_numbers_in_any_order(tmp_path):
    rng = random.Random(0)
    rows = [lookup(rng) for _ in range(440)]
    (tmp_path / "files").mkdir()
    solver = fitted(workshop_for(stored(tmp_path / "files", rows[:380], rows[380:400]), tmp_path, steps=120))
    drafts = solver.solve([Query(row) for row in rows[400:]])
    assert sum(" ".join(d.actions) == row["actions"] for d, row in zip(drafts, rows[400:], strict=True)) >= 34
    turned = solver.solve([Query(row | {"state": row["state"][::-1]}) for row in rows[400:]])
    assert [d.probability for d in turned] == pytest.approx([d.probability for d in drafts], abs=1e-3)
    with pytest.raises(InputError, match="no state"):
        solver.check(Query({"instruction": "fix it"}))


def test_a_reliable_teacher_shortens_training_and_a_rerun_resumes(calls, tmp_path, monkeypatch):
    pairs = [{"instruction": "pay Taught on 1", "actions": ["{}"]}]
    teacher = SimpleNamespace(held_out_accuracy=1.0, sample=lambda count, seed: pairs * count)
    seen, loss = [], copying._loss
    monkeypatch.setattr(copying, "_loss", lambda n, batch, d: seen.extend(batch) or loss(n, batch, d))

    def run():
        workshop = workshop_for(calls, tmp_path, [teacher], steps=40, trial_share=0.25, voters=3)
        workshop.trial = Trial(workshop.train[10:], workshop.train[:10])
        solver = fitted(workshop)
        fitted_on = [example.row for example in seen]
        solver.finish(workshop)
        return solver, fitted_on, workshop.trial.hard

    first, fitted_on, hard = run()
    assert (first.updates, len(first.networks)) == (10, 1)
    assert pairs[0] in fitted_on
    assert not any(row in fitted_on for row in hard)
    assert any(example.row in hard for example in seen)
    seen.clear()
    torch.testing.assert_close(run()[0].networks.state_dict(), first.networks.state_dict(), rtol=0, atol=0)
    assert not seen


def test_going_on_from_a_solver_keeps_what_it_knew_and_adds_new_symbols(solver, tmp_path):
    rng = random.Random(2)
    rows = [{key: text.replace("phone", "bell") for key, text in request(rng).items()} for _ in range(40)]
    (tmp_path / "files").mkdir()
    workshop = workshop_for(
        stored(tmp_path / "files", rows[:30], rows[30:]), tmp_path, steps=1, learning_rate=0
    )
    workshop.start = solver
    later = fitted(workshop)
    assert [token for token in later.symbols.listed if "bell" in token]
    assert texts(later, "pay Ann on 31415") == ['{"tool": "money", "who": "Ann", "number": 31415}']


def test_tokens_spell_any_training_answer_in_the_learned_spellings():
    rng = random.Random(0)
    answers = []
    for _ in range(200):
        who, rare = name(rng) + "é", name(rng)
        answers.append((words_of(json.dumps({"to": who.upper(), "id": rare})), {"call", who}))
    symbols = Symbols.learn(answers)
    assert (symbols.spellings, symbols.escapes) == (["same", "upper"], True)
    assert ('"', "to", '"', ":", '"') in symbols.ids
    for pieces, words in answers:
        copies = symbols.copies_of(words)
        tokens = list(symbols.tokens(pieces, copies))
        assert pieces_in(tokens) == pieces
        assert len(copies.intersection(tokens)) == 1
        assert set(tokens) <= copies | symbols.ids.keys()


def test_small_data_gets_more_dropout_and_voters_than_large(calls):
    large = SimpleNamespace(sizes={"train": 50_000}, rows=calls.rows)
    small, large = copying.sized_for(calls), copying.sized_for(large)
    assert small["bootstrap.steps"] < large["bootstrap.steps"]
    assert small["bootstrap.model.dropout"] > large["bootstrap.model.dropout"]
    assert small["bootstrap.voters"] > large["bootstrap.voters"]
