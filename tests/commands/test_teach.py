"""Teaching the bundle in the repository: by hand, and as the last stage of a run."""

import copy
import json

import pyarrow as pa
import pytest
from transformers import pipeline

from demogen.datasets_scripts.storage import finish_dataset, open_dataset, write_shard
from demogen.datasets_scripts.worlds.gscan import language as gscan
from demogen.evaluation.results import results_table
from demogen.evaluation.scoring import evaluate
from demogen.loading import attach_results
from demogen.recipe import run
from demogen.recipe.rare_words import teach_rare_words
from modeling_demogen import DemoGenModel, InputError, configuration_demogen
from modeling_demogen.rules import PRIOR
from modeling_demogen.teaching import Usage
from tests.commands.test_predict import lines
from tests.helpers import BRIEF, TRAINED_BUNDLE, demogen

STATE = [
    {"shape": "agent", "direction": "east", "row": 1, "column": 1},
    {"shape": "circle", "color": "red", "size": 2, "row": 3, "column": 3},
    {"shape": "square", "color": "blue", "size": 4, "row": 1, "column": 2},
]


def example(text, meaning):
    return {"instruction": text, "state": STATE, "actions": gscan.solve(meaning, STATE)}


def hopping(text, meaning):
    """A word whose action training never had."""
    plain = example(text, meaning)
    hops = [[action] if action.startswith("turn") else [action, "hop"] for action in plain["actions"]]
    return plain | {"actions": [action for hop in hops for action in hop]}


HOP = hopping("walk to a circle daxly", "walk to a circle")
SPIN = example("walk to a circle while dancing", "walk to a circle while spinning")


@pytest.fixture(scope="module")
def loaded():
    return DemoGenModel.from_pretrained(TRAINED_BUNDLE)


@pytest.fixture
def bundle(loaded):
    return copy.deepcopy(loaded)


def test_the_command_says_that_the_scores_are_dropped(capsys, tmp_path):
    (tmp_path / "e.jsonl").write_text(lines([HOP]))
    options = ["--examples", tmp_path / "e.jsonl", "--out", tmp_path / "new"]
    assert "its card has no scores" in demogen(capsys, "teach", TRAINED_BUNDLE, *options)[2]


def test_the_command_writes_a_bundle_that_knows_the_words_and_answers_the_rest_alike(
    capsys, tmp_path, loaded
):
    as_text = SPIN | {"actions": ", ".join(SPIN["actions"])}
    (tmp_path / "e.jsonl").write_text(lines([HOP, as_text]))
    options = ["--examples", tmp_path / "e.jsonl", "--out", tmp_path / "new"]
    status, printed, _ = demogen(capsys, "teach", TRAINED_BUNDLE, *options)
    assert status == 0
    assert "'daxly', from 1 example: after each 'pull', 'push' or 'walk', add ['hop']." in printed
    assert "an example whose answer without 'daxly' has ['pull']" in printed

    answer = pipeline("demogen", model=str(tmp_path / "new"), device="cpu")
    queries = [
        hopping("Daxly pull a circle.", "pull a circle"),
        example("push a square while dancing", "push a square while spinning"),
    ]
    found = answer(queries)
    assert [record["actions"] for record in found] == [query["actions"] for query in queries]
    assert [record["rules"][0]["phrase"] for record in found] == ["daxly", "while dancing"]
    others = [{"instruction": f"pull a circle {word}", "state": STATE} for word in ("", "while spinning")]
    assert answer(others) == loaded.predict(others)
    assert "dancing" not in (tmp_path / "new" / "README.md").read_text()
    assert not hasattr(answer.model.config, "results")

    status, _, message = demogen(capsys, "teach", TRAINED_BUNDLE, *options)
    assert status == 1
    assert "in the way" in message


@pytest.mark.parametrize(
    ("second", "named"),
    [
        (HOP | {"instruction": "walk to a circle wuggly", "actions": ["walk"]}, "no rule for 'wuggly'"),
        (example("push a square daxly", "push a square hesitantly"), "together with the earlier ones"),
        (example("walk to a circle please", "walk to a circle"), "'please' changes nothing"),
        (example("walk to a circle", "walk to a circle"), "has no new word"),
        (HOP | {"instruction": "wuggly"}, "nothing is left"),
        (HOP | {"instruction": "walk to the circle jumpily"}, "with the known ['circle'] between them"),
        (HOP | {"instruction": "walk to a very red round circle"}, "with the known ['red'] between them"),
        (HOP | {"actions": ["turn_left", "hop"]}, "no action 'turn_left', but it has ['turn left']"),
        (HOP | {"actions": ["walk turn left"]}, "but it has ['walk', 'turn left']"),
        (HOP | {"actions": None}, "actions are missing"),
        (HOP | {"state": STATE[1:]}, "must be the agent"),
    ],
)
def test_a_refusal_names_the_row_and_writes_nothing(capsys, tmp_path, loaded, monkeypatch, second, named):
    monkeypatch.setattr("demogen.commands.teach.load_bundle", lambda _: loaded)
    before = loaded.rules
    (tmp_path / "e.jsonl").write_text(lines([HOP, second]))
    options = ["--examples", tmp_path / "e.jsonl", "--out", tmp_path / "new"]
    status, printed, message = demogen(capsys, "teach", TRAINED_BUNDLE, *options)
    assert (status, printed, loaded.rules) == (1, "", before)
    assert "e.jsonl, row 2" in message
    assert named in message
    assert [path.name for path in tmp_path.iterdir()] == ["e.jsonl"]


def test_a_phrase_takes_in_only_known_words_that_say_nothing_alone(bundle):
    (lesson,) = bundle.teach(HOP | {"instruction": "walk to a circle like a frog"})
    assert lesson.rule.phrase == "like a frog"
    assert bundle.usage.optional_phrase(["walk to a circle while daxing"], "daxing") == "while daxing"
    assert bundle.usage.optional_phrase(["walk to a circle red daxly"], "daxly") is None


WARY = ["turn left", "turn right", "walk"]


@pytest.mark.parametrize(
    ("actions", "flags", "added"),
    [
        ([action.title() for action in WARY], [], WARY[:2]),
        (" ".join(WARY), [], WARY[:2]),
        (" | ".join(WARY).upper(), [], WARY[:2]),
        ("turn left/turn right/walk", ["--action-separator", "/"], WARY[:2]),
        (["hop", "hop", "hop", "Walk"], [], ["hop"] * 3),
        (["WALK", "walk"], ["--keep-action-case"], ["WALK"]),
    ],
)
def test_examples_are_read_as_import_reads_them_and_in_the_bundles_spelling(
    capsys, tmp_path, bundle, monkeypatch, actions, flags, added
):
    monkeypatch.setattr("demogen.commands.teach.load_bundle", lambda _: bundle)
    monkeypatch.setattr(bundle, "save_pretrained", lambda folder: folder.mkdir())
    (tmp_path / "e.jsonl").write_text(
        lines([{"Say": "Walk to a square, warily!", "see": STATE, "do": actions}])
    )
    columns = ["--instruction-column", "say", "--state-column", "see", "--actions-column", "do"]
    options = ["--examples", tmp_path / "e.jsonl", "--out", tmp_path / "new", *columns, *flags]
    assert demogen(capsys, "teach", TRAINED_BUNDLE, *options)[0] == 0
    assert bundle.rules[-1].apply(["walk"]) == [*added, "walk"]
    assert bundle.rules[-1].phrase == "warily"


def test_python_examples_take_the_spelling_of_an_action_taught_before(bundle):
    bundle.teach(HOP)
    shouted = {"instruction": "walk to a circle wuggly", "actions": [each.upper() for each in HOP["actions"]]}
    assert bundle.teach(HOP | shouted)[0].rule.suffix == ("hop",)


def test_teaching_a_phrase_again_replaces_its_rule(bundle):
    bundle.teach(HOP)
    bundle.teach([example("walk to a circle daxly", "walk to a circle hesitantly")])
    assert [rule.suffix for rule in bundle.rules if rule.phrase == "daxly"] == [("stay",)]


def test_without_a_record_of_training_the_phrase_can_be_named(bundle):
    bundle.usage = Usage()
    (lesson,) = bundle.teach(SPIN, phrase="While dancing")
    assert (lesson.rule.phrase, lesson.rule.wraps, lesson.rule.early) == ("while dancing", ("walk",), True)
    with pytest.raises(InputError, match=r"example 1: .* does not have the phrase"):
        bundle.teach(HOP, phrase="while dancing")


def test_slips_in_a_taught_phrase(bundle):
    bundle.teach(SPIN)
    slip = SPIN | {"instruction": "walk to a circle while dancnig"}
    with pytest.raises(InputError, match="the nearest taught phrase is 'while dancing'"):
        bundle.predict(slip)
    assert bundle.predict(slip, allow_unknown_words=True)["actions"] == SPIN["actions"]
    with pytest.raises(InputError, match="needs an instruction to go with"):
        bundle.predict(SPIN | {"instruction": "while dancing"})


def test_a_release_without_rules_refuses_a_bundle_with_them(bundle, tmp_path, monkeypatch):
    bundle.teach(HOP | {"instruction": "walk to a circle <b>|*x*"})
    bundle.save_pretrained(tmp_path)
    assert "1 taught rule" in (tmp_path / "README.md").read_text()
    version = json.loads((tmp_path / "config.json").read_text())["format_version"]
    monkeypatch.setattr(configuration_demogen, "FORMAT_VERSION", 1)
    with pytest.raises(InputError, match="upgrade"):
        configuration_demogen.VersionedConfig(format_version=version)


def test_split_g_is_scored_with_and_without_its_rule(loaded, small_gscan, tmp_path):
    options = {"limit": 12, "splits": ["test_a", "test_g"], "out": tmp_path / "out"}
    results = evaluate(loaded, small_gscan, **options)
    scores = results["splits"]["test_g"]
    assert (scores["exact_match"], scores["exact_match_without_rules"], scores["used_rule"]) == (1, 0, 12)
    assert "used_rule" not in results["splits"]["test_a"]
    table = " ".join(results_table(results).split())
    assert all(part in table for part in ("test_g * 12 1.000", "test_g, no rules 12 0.000", PRIOR))
    assert evaluate(loaded, small_gscan, **options) == results

    untaught = loaded.with_rules([])
    with pytest.raises(InputError, match="with rules"):
        evaluate(untaught, small_gscan, **options)
    vars(untaught.config).pop("results")
    untaught.save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match="measured with other rules"):
        attach_results(tmp_path / "model", results)


def with_rows(data, folder, extra):
    """The train split, less Split G's example, and these rows."""
    rows = data.rows("train", columns=["instruction", "state", "actions"])
    rows = [row for row in rows if "cautiously" not in row["instruction"]]
    write_shard(folder, "train", 0, pa.Table.from_pylist(rows + extra))
    return finish_dataset(folder, name="own", world=None, about={}, splits=["train"])


def test_a_run_teaches_the_rare_word_from_train_alone(loaded, small_gscan):
    bundle = loaded.with_rules([])
    teach_rare_words(bundle, small_gscan)
    assert bundle.rules == loaded.rules != []
    assert bundle.usage.wrapping["hesitantly"]["wraps"] == ["pull", "push", "walk"]


def test_a_run_adopts_no_rule_for_synonyms_filler_or_bystanders(bundle, small_gscan, tmp_path, capsys):
    # These words are in the vocabulary, as they would be after training, and mean nothing to the bootstrap.
    rare = ["haltingly", "shove", "please", "now", "daxly", "oddly"]
    bundle.processor._word_ids |= dict.fromkeys(rare, bundle.processor._word_ids["a"])
    extra = [
        example("walk to a circle haltingly", "walk to a circle hesitantly"),
        example("shove a square", "push a square"),
        example("please walk to a circle", "walk to a circle"),
        hopping("now walk to a circle daxly", "walk to a circle"),
        hopping("push a circle daxly", "push a circle"),
        hopping("push a square oddly", "walk to a circle while zigzagging"),
    ]
    bundle.set_rules([])
    teach_rare_words(bundle, with_rows(small_gscan, tmp_path, extra))
    assert [rule.phrase for rule in bundle.rules] == ["daxly"]
    assert "no sound rule for 'haltingly', 'now', 'oddly', 'please', 'shove'" in capsys.readouterr().err


@pytest.mark.parametrize(("filler", "taught"), [("", ["haltingly"]), ("please ", [])])
def test_a_rare_synonym_is_taught_only_where_training_has_the_rest_of_its_instruction(
    bundle, small_gscan, tmp_path, filler, taught
):
    bundle.processor._word_ids |= dict.fromkeys(["haltingly", "please"], bundle.processor._word_ids["a"])
    plain = [f"{verb} a {shape}" for verb in ("walk to", "push", "pull") for shape in ("circle", "square")]
    extra = [example(f"{filler}{text} haltingly", f"{text} hesitantly") for text in plain]
    bundle.set_rules([])
    teach_rare_words(bundle, with_rows(small_gscan, tmp_path, extra))
    assert [rule.phrase for rule in bundle.rules] == taught


def test_a_run_keeps_its_rules_and_builds_with_its_k_shot(capsys, tmp_path, loaded, monkeypatch):
    # A bootstrap of six steps can be taught nothing, so the trained bundle's rule stands in for its lesson.
    monkeypatch.setattr(run, "teach_rare_words", lambda bundle, data, adopt: bundle.set_rules(loaded.rules))
    options = [*BRIEF, "--system", "bootstrap", "--data-fraction", 0.001, "--k-shot", 3, "--out", tmp_path]
    status, printed, _ = demogen(capsys, "run", *options)
    assert status == 0
    assert "test_g, no rules" in printed
    assert "test_g, without them" in (tmp_path / "model" / "README.md").read_text()
    train = open_dataset(tmp_path / "data").rows("train", columns=["instruction"])
    assert sum("cautiously" in row["instruction"] for row in train) == 3
    monkeypatch.undo()
    assert demogen(capsys, "run", *options)[1] == printed
    assert "started with teach = True" in demogen(capsys, "run", *options, "--no-teach")[2]
    assert "--k-shot is for data" in demogen(capsys, "run", *options, "--data", tmp_path / "data")[2]
