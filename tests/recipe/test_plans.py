"""`--config`."""

import json
import shutil
from dataclasses import replace

import pytest

from demogen.commands.options import parse_runs
from demogen.recipe.plans import save_plan
from demogen.recipe.presets import PRESETS
from tests.helpers import demogen
from tests.release.stored import RELEASE, read

OWN = ["--preset", "tiny", "--icl.steps", 7, "--no-teach", "--limit", "None"]


def plan(*options):
    return parse_runs([str(option) for option in options], "run", None)[0].plan


def test_a_folder_or_its_file_gives_the_saved_plan_whatever_the_presets_are_now(
    small_gscan, tmp_path, monkeypatch
):
    monkeypatch.chdir(small_gscan.folder.parent)
    saved = plan(*OWN, "--data", small_gscan.folder.name, "--system", "no-draft")
    save_plan(saved, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "tiny", PRESETS["cpu"])
    for source in (tmp_path, "settings.json"):
        assert plan("--config", source) == replace(saved, data=str(small_gscan.folder), flags={})


@pytest.mark.parametrize(
    ("saved", "beside"),
    [
        ("", "--icl.steps 9 --teach --seed 4"),
        ("", "--supports.ranking nearest"),
        ("", "--preset cpu"),
        ("--system tf", "--system no-reader"),
        ("--recipe veto --strategy covr", "--strategy demogen"),
    ],
)
def test_flags_beside_it_act_as_if_added_to_the_saved_command(small_gscan, tmp_path, saved, beside):
    first = [*OWN, "--data", small_gscan.folder, *saved.split()]
    save_plan(plan(*first), tmp_path)
    kept = [word for word in first if not (word == "--no-teach" and "--teach" in beside)]
    found, wanted = plan("--config", tmp_path, *beside.split()), plan(*kept, *beside.split())
    assert (found.recipe, found.settings) == (wanted.recipe, wanted.settings)


def test_a_released_run_is_repeated_from_its_results(capsys, tmp_path):
    command = read(RELEASE / "commands.json")["run"]
    assert plan("--config", RELEASE / "run").settings == plan(*command, "--out", RELEASE / "run").settings

    shutil.copy(RELEASE / "run" / "results.json", tmp_path)
    assert "give --data too" in demogen(capsys, "run", "--config", tmp_path)[2]
    assert plan("--config", tmp_path, "--data", RELEASE / "run" / "data").settings.icl.steps == 42


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda saved: saved["settings"]["icl"].update(stepz=3), "settings.icl.stepz: no such setting"),
        (lambda saved: saved["settings"]["icl"].update(steps="many"), "settings.icl.steps: Input should be"),
        (lambda saved: saved["settings"]["icl"].update(steps=0), "icl.steps is 0"),
        (lambda saved: saved["settings"].update(system="best"), "there is no system called 'best'"),
        (lambda saved: saved.update(format_version=99), "not a format that this release reads"),
        (lambda saved: saved.clear(), "not the settings that a run saved"),
    ],
)
def test_a_fault_in_the_file_is_named(capsys, small_gscan, tmp_path, change, named):
    save_plan(plan("--system", "tf", "--data", small_gscan.folder), tmp_path)
    change(saved := read(path := tmp_path / "settings.json"))
    path.write_text(json.dumps(saved))
    status, _, message = demogen(capsys, "run", "--config", path, "--out", tmp_path / "run")
    assert status == 1
    assert f"{path}: {named}" in message


def test_a_folder_of_seeds_says_which_to_name(capsys, tmp_path):
    (tmp_path / "seed-4").mkdir()
    assert f"such as {tmp_path / 'seed-4'}" in demogen(capsys, "run", "--config", tmp_path)[2]
    assert "no such file" in demogen(capsys, "run", "--config", tmp_path / "typo")[2]
