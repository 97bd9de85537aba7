import pytest

from demogen.commands.options import parse_runs
from demogen.datasets_scripts.storage import finish_dataset, open_dataset, write_shard
from demogen.recipe import recipes
from demogen.recipe.changes import by_name
from demogen.recipe.facts import Facts
from demogen.recipe.recipes import PARTS, build_settings, choose_recipe
from demogen.recipe.systems import SYSTEMS
from modeling_demogen import InputError
from tests.helpers import BRIEF, demogen
from tests.release.stored import read

OF_THE_READER = {
    *("bootstrap.far_share", "bootstrap.nesting_steps", "bootstrap.reader_restarts", "bootstrap.trial_share"),
    *("generator.max_deletion_rate", "generator.state_only_share", "icl.examples", "icl.head_start"),
    *("bootstrap.model.reader_size", "bootstrap.retry_size", *recipes.LIGHT_DECODER),
    *("supports.corruption", "supports.deletion_rate", "supports.temperature"),
}


@pytest.fixture(scope="module")
def facts(small_gscan):
    return Facts(lambda: small_gscan)


@pytest.fixture
def plan(small_gscan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # away from `runs`, whose folders keep their plans
    return lambda *options: (
        parse_runs([*map(str, ["--data", small_gscan.folder, *options])], "run", None)[0].plan
    )


def own_copy(table, folder):
    write_shard(folder, "train", 0, table)
    finish_dataset(folder, name="own", world=None, about={}, splits=["train"])
    return Facts(lambda: open_dataset(folder))


def difference(facts, flags, recipe="grid", preset="cpu"):
    usual, other = (by_name(build_settings(preset, recipe, facts, one)) for one in ({}, flags))
    return {name: value for name, value in other.items() if usual[name] != value and name != "system"}


def test_the_content_of_the_data_chooses_the_recipe_and_not_its_origin(facts, small_gscan, tmp_path):
    table = next(small_gscan.tables("train"))
    grid, text = own_copy(table, tmp_path / "a"), own_copy(table.drop_columns("state"), tmp_path / "gscan")
    assert [choose_recipe("cpu", "demogen", one)[0] for one in (facts, grid, text)] == [
        "grid",
        "grid",
        "text",
    ]
    assert choose_recipe("paper-small", "tf", text)[0] == "paper"
    for recipe in ("grid", "veto"):
        assert build_settings("cpu", recipe, grid, {}) == build_settings("cpu", recipe, facts, {})


@pytest.mark.parametrize(
    ("recipe", "preset", "wanted"),
    [
        ("grid", "cpu", ("reader", "analogy", 18, "composer", True)),
        ("veto", "cpu", ("reader", "manner", 8, "fast", True)),
        ("paper", "cpu", ("paper", "likelihood", 8, "paper", False)),
        ("paper", "paper", ("paper", "likelihood", 16, "paper", False)),
    ],
)
def test_a_recipe_has_its_own_models(facts, recipe, preset, wanted):
    settings = build_settings(preset, recipe, facts, {})
    supports, models = settings.supports, (settings.bootstrap.model, settings.icl.model)
    found = models[0].architecture, supports.ranking, supports.count, models[1].architecture, supports.draft
    assert found == wanted
    assert (settings.solver, settings.proposer, settings.composer) == PARTS[recipe]


@pytest.mark.parametrize(
    "flags",
    [
        {"max_run": 1},
        {"bootstrap.far_share": 0.0},
        {"bootstrap.nesting_steps": 0},
        {"icl.rewrites": False},
        {"icl.made_up_share": 0.0},
        {"icl.model.counting": False},
        {"supports.draft": False},
        {"teach": False},
    ],
    ids=str,
)
def test_a_priors_switch_changes_nothing_else(facts, flags):
    assert difference(facts, flags) == flags


@pytest.mark.parametrize("system", [name for name in SYSTEMS if name not in ("demogen", "veto", "reader")])
def test_a_system_makes_its_own_changes_and_touches_no_other_part(facts, system):
    changes, found = SYSTEMS[system], difference(facts, {"system": system})
    usual = by_name(build_settings("cpu", "grid", facts, {}))
    assert found.items() >= {name: value for name, value in changes.items() if usual[name] != value}.items()
    allowed = set(changes)
    if recipes.ARCHITECTURE in changes:
        allowed |= OF_THE_READER
    if "method" in changes or recipes.ICL_ARCHITECTURE in changes:
        allowed |= {
            "proposer",
            "composer",
            "icl.steps",
            "icl.examples",
            "icl.head_start",
            recipes.ICL_ARCHITECTURE,
        }
    assert found and found.keys() <= allowed


def test_a_strategy_changes_neither_the_solver_nor_the_recipe(facts, plan):
    found = difference(facts, {"strategy": "covr"})
    assert not any(name.startswith(("bootstrap", "solver")) for name in found)
    assert (found["proposer"][0], found["composer"][0]) == ("covr", "in-context")
    assert plan("--supports.ranking", "nearest").recipe == "grid"


@pytest.mark.parametrize("recipe", ["grid", "veto"])
def test_tiny_differs_from_the_default_only_in_its_sizes(facts, recipe):
    tiny, cpu = (by_name(build_settings(preset, recipe, facts, {})) for preset in ("tiny", "cpu"))
    differing = {name for name in cpu if tiny[name] != cpu[name]} - {
        "seed",
        "data_seed",
        "retrieval.sentence_model",
        "tuning.steps",
    }
    assert all(type(tiny[name]) in (int, float) and tiny[name] and cpu[name] for name in differing)


def test_a_flag_stands_even_where_it_repeats_the_presets_value(plan):
    options = ["--recipe", "veto", "--system", "no-reader", "--generator.steps=400", "--supports.max_span", 3]
    settings = plan(*options).settings
    assert (settings.generator.steps, settings.supports.max_span) == (400, 3)
    assert plan("--system", "no-draft", "--supports.draft").settings.supports.draft


def test_what_a_flag_requires_follows_it_and_a_conflict_is_refused(plan):
    assert plan("--system", "veto", "--supports.ranking", "nearest").settings.icl.model.edits == "words"
    with pytest.raises(InputError, match=r"--icl\.model\.no-sees-query conflicts with --strategy covr"):
        plan("--strategy", "covr", "--icl.model.no-sees-query")


@pytest.mark.parametrize(
    ("options", "shows_state"),
    [
        ([], False),
        (["--strategy", "demogen-unfiltered"], False),
        (["--strategy", "covr"], True),
        (["--strategy", "random"], True),
        (["--icl.warm-steps", 10], True),
    ],
)
def test_the_state_is_hidden_only_where_generated_supports_stand_in_for_it(plan, options, shows_state):
    assert plan("--preset", "paper-small", *options).settings.icl.model.hide_state is not shows_state


def test_whether_actions_reach_entities_is_measured(facts, small_gscan, tmp_path):
    table = next(small_gscan.tables("train"))
    shuffled = table.set_column(table.schema.names.index("actions"), "actions", table["actions"][::-1])
    assert (facts.reaches_entities, own_copy(shuffled, tmp_path).reaches_entities) == (True, False)


def test_a_folder_keeps_its_settings_when_the_default_changes(
    capsys, plan, small_gscan, tmp_path, monkeypatch
):
    options = [*BRIEF, "--data", small_gscan.folder, "--out", tmp_path / "ours"]
    assert demogen(capsys, "train", "generator", *options)[0] == 0
    started, path = plan(*options), tmp_path / "ours" / "settings.json"
    monkeypatch.setitem(recipes.READER, "generator.warmup_steps", 9)
    assert plan(*options, "--out", tmp_path / "new").settings.generator.warmup_steps == 9
    assert plan(*options) == started

    monkeypatch.undo()
    saved = read(path)
    assert demogen(capsys, "train", "generator", *options, "--generator.steps", 7)[0] == 1
    assert read(path) == saved
    assert demogen(capsys, "train", "generator", *options, "--icl.steps", 7)[0] == 0
    assert read(path)["settings"]["icl"]["steps"] == 7
