import hashlib
import json
import shutil
from dataclasses import replace
from itertools import product

import pytest

from demogen.commands.options import parse_runs
from demogen.datasets_scripts.storage import finish_dataset, open_dataset, write_shard
from demogen.recipe import recipes
from demogen.recipe.changes import by_name
from demogen.recipe.facts import Facts
from demogen.recipe.presets import PAPER_PRESETS, PRESETS
from demogen.recipe.recipes import build_settings, released_recipe
from modeling_demogen import InputError
from tests.helpers import BRIEF, demogen
from tests.release.stored import RELEASE, read

# The release's own settings, for each of its systems with three strategies and both kinds of data.
RELEASED = {
    "tiny": "821a0f52659e",
    "cpu": "93c4dd50d738",
    "cpu-long": "9ffad49289f1",
    "gpu": "1e681c96bcd9",
    "paper": "03735dc883c6",
    "paper-13m": "5f204d08d829",
}
SYSTEMS = read(RELEASE / "flags.json")["run"]["--system"].strip("{}").split(",")
CASES = list(product(SYSTEMS, ["demogen", "heuristic", "covr"], [True, False]))


@pytest.fixture(autouse=True)
def away_from_runs(tmp_path, monkeypatch):
    """A plan takes its recipe from the default folder, which `make run` may have filled."""
    monkeypatch.chdir(tmp_path)


def facts(is_benchmark=True):
    return Facts(is_benchmark, load=lambda: pytest.fail("the released recipes measure nothing"))


def as_released(preset, system, strategy, is_benchmark):
    recipe = released_recipe(preset, system, facts(is_benchmark))
    return build_settings(preset, system, strategy, facts(is_benchmark), recipe=recipe)


def dotted(values, prefix=""):
    for name, value in values.items():
        yield from dotted(value, f"{prefix}{name}.") if isinstance(value, dict) else [prefix + name]


def plan(*options):
    return parse_runs([str(option) for option in options], "run", None)[0].plan


@pytest.mark.parametrize("preset", RELEASED)
def test_a_released_folder_gets_the_released_settings(preset):
    names = sorted(dotted(read(RELEASE / "run" / "results.json")["settings"]))
    built = [by_name(as_released(preset, *case)) for case in CASES]
    text = json.dumps([[values[name] for name in names] for values in built])
    assert hashlib.sha256(text.encode()).hexdigest()[:12] == RELEASED[preset]


@pytest.mark.parametrize("preset", [name for name in RELEASED if name != "tiny"])
def test_a_new_run_of_a_released_system_has_the_released_settings(preset):
    for system, strategy, is_benchmark in CASES:
        is_default = system == strategy == "demogen" and preset not in PAPER_PRESETS
        built = build_settings(preset, "veto" if is_default else system, strategy, facts(is_benchmark))
        assert replace(built, system=system) == as_released(preset, system, strategy, is_benchmark)


def test_tiny_takes_the_path_of_the_default_preset(small_gscan):
    assert (
        plan("--preset", "tiny", "--data", small_gscan.folder).recipe
        == plan("--data", small_gscan.folder).recipe
    )
    plain = build_settings("tiny", "no-reader", "demogen", facts())
    assert replace(plain, system="demogen") == as_released("tiny", "demogen", "demogen", True)


def test_veto_has_the_reader_for_benchmarks_and_own_data_may_ask_for_it(small_gscan, tmp_path):
    write_shard(tmp_path, "train", 0, next(small_gscan.tables("train")))
    finish_dataset(tmp_path, name="own", world=None, about={}, splits=["train"])

    def parts(data, system):
        settings = plan("--data", data, "--system", system).settings
        return settings.bootstrap.model.architecture, settings.supports.ranking, settings.icl.model.edits

    assert parts(small_gscan.folder, "veto") == parts(tmp_path, "reader") == ("reader", "manner", "manner")
    assert parts(tmp_path, "veto") == parts(small_gscan.folder, "no-reader") == ("fast", "nearest", "words")


def test_a_flag_stands_even_where_it_repeats_the_presets_value():
    options = ["--system", "no-reader", "--generator.steps=400", "--supports.max_span", 3, "--no-teach"]
    settings = plan(*options).settings
    assert (settings.generator.steps, settings.supports.max_span, settings.teach) == (400, 3, False)
    assert plan("--system", "no-draft", "--supports.draft").settings.supports.draft


def test_what_a_flag_requires_follows_it_and_a_conflict_is_refused():
    assert plan("--system", "veto", "--supports.ranking", "nearest").settings.icl.model.edits == "words"
    with pytest.raises(InputError, match=r"--icl\.model\.no-sees-query conflicts with --strategy covr"):
        plan("--strategy", "covr", "--icl.model.no-sees-query")


def test_a_flag_that_only_the_veto_recipe_reads_selects_it(monkeypatch):
    monkeypatch.setitem(recipes.RECIPES, "later", lambda preset, facts: {})
    monkeypatch.setattr(recipes, "DEFAULT_RECIPE", "later")
    assert set(recipes.VETO_SETTINGS) <= by_name(PRESETS["cpu"]()).keys()
    assert plan("--icl.steps", 5).recipe == "later"
    for options in (["--supports.ranking", "nearest"], ["--supports.veto"], ["--strategy", "heuristic"]):
        assert plan(*options).recipe == "veto"


@pytest.mark.parametrize("flag", ["architecture=paper", "no-moving-frame"])
def test_a_flag_that_rules_out_the_reader_gets_the_recipe_without_it(flag):
    assert plan("--preset", "tiny", "--system", "veto", f"--bootstrap.model.{flag}").recipe == "no-reader"


@pytest.mark.parametrize("reverses", [False, True])
def test_whether_actions_reach_entities_is_measured(small_gscan, tmp_path, reverses):
    table = next(small_gscan.tables("train"))
    if reverses:  # each state gets another example's actions
        table = table.set_column(table.schema.names.index("actions"), "actions", table["actions"][::-1])
    write_shard(tmp_path, "train", 0, table)
    finish_dataset(tmp_path, name="own", world=None, about={}, splits=["train"])
    assert Facts(False, lambda: open_dataset(tmp_path)).reaches_entities != reverses


def test_a_folder_keeps_its_recipe_when_the_default_changes(capsys, small_gscan, tmp_path, monkeypatch):
    options = [*BRIEF, "--data", small_gscan.folder, "--out", tmp_path / "ours"]
    assert demogen(capsys, "train", "generator", *options)[0] == 0
    started = plan(*options)
    assert read(tmp_path / "ours" / "settings.json")["recipe"] == started.recipe
    shutil.copytree(RELEASE / "run" / "bootstrap", tmp_path / "released" / "seed-3" / "bootstrap")

    monkeypatch.setitem(recipes.RECIPES, "later", lambda preset, facts: {"generator.min_word_count": 9})
    monkeypatch.setattr(recipes, "DEFAULT_RECIPE", "later")
    assert plan(*options, "--out", tmp_path / "new").settings.generator.min_word_count == 9
    assert plan(*options) == started
    assert plan("--out", tmp_path / "released" / "seed-3").recipe == "veto"
    assert plan("--out", tmp_path / "released", "--seeds", 2, 3, "--preset", "tiny").recipe == "no-reader"


def test_a_refused_rerun_leaves_the_saved_settings(capsys, small_gscan, tmp_path):
    options = ["train", "generator", *BRIEF, "--data", small_gscan.folder, "--out", tmp_path]
    assert demogen(capsys, *options)[0] == 0
    saved = read(tmp_path / "settings.json")
    assert demogen(capsys, *options, "--generator.steps", 7)[0] == 1
    assert read(tmp_path / "settings.json") == saved
    assert demogen(capsys, *options, "--icl.steps", 7)[0] == 0
    assert read(tmp_path / "settings.json")["settings"]["icl"]["steps"] == 7
