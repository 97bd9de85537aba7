"""`--init-from`."""

import shutil

import pyarrow as pa
import pytest
import torch

from demogen.commands.options import parse_runs
from demogen.datasets_scripts.storage import finish_dataset, open_dataset, write_shard
from modeling_demogen import DemoGenModel
from modeling_demogen.episodes import FIRST_ID
from tests.helpers import BRIEF, TRAINED_BUNDLE, demogen
from tests.release.stored import RELEASE, read

STAGES = ("bootstrap", "generator", "icl")
STILL = [f"--{stage}.{flag}" for stage in STAGES for flag in ("learning-rate=0", "steps=1")]


@pytest.fixture(scope="module")
def new_data(small_gscan, tmp_path_factory):
    """Pushing is now shoving, and nothing is cautious. The new names sort first, so all ids move."""
    folder = tmp_path_factory.mktemp("new")
    for split in ("train", "dev"):
        table = next(small_gscan.tables(split)).select(["instruction", "state", "actions"])
        rows = [row for row in table.to_pylist() if "cautiously" not in row["instruction"]][::4]
        for row in rows:
            row["instruction"] = row["instruction"].replace("push", "ashove")
            row["actions"] = [action.replace("push", "ashove") for action in row["actions"]]
        write_shard(folder, split, 0, pa.Table.from_pylist(rows, table.schema))
    finish_dataset(folder, name="own", world=None, about={}, splits=["train", "dev"])
    return open_dataset(folder)


@pytest.fixture
def run(capsys, new_data, tmp_path):
    def run(*options, command=("run",)):
        return demogen(
            capsys, *command, *BRIEF, "--data", new_data.folder, "--out", tmp_path / "run", *options
        )

    return run


def test_the_models_start_as_the_bundles_with_new_words_and_actions_added(run, small_gscan, tmp_path, capsys):
    status, _, messages = run("--init-from", TRAINED_BUNDLE, *STILL)
    assert status == 0, messages
    assert messages.count("with 1 new words and 1 new actions") == 3
    old, new = (
        DemoGenModel.from_pretrained(folder) for folder in (TRAINED_BUNDLE, tmp_path / "run" / "model")
    )
    assert new.processor.words == sorted([*old.processor.words, "ashove"])
    assert new.processor.symbols == ["ashove", *old.processor.symbols]
    assert new.support_settings.count == old.support_settings.count

    # Nothing was learned at that rate, so the old bundle's preferences among the old actions must stand.
    rows = list(small_gscan.rows("dev", limit=8, seed=0))
    before, after = (one.bootstrap(**one.processor(rows)).logits for one in (old, new))
    after = torch.cat([after[..., :FIRST_ID], after[..., FIRST_ID + old.processor.max_run :]], -1)
    torch.testing.assert_close(after, before, atol=1e-3, rtol=1e-3)
    assert new.rules == old.rules != []
    assert new.usage.followers.keys() > old.usage.followers.keys()

    assert read(tmp_path / "run" / "settings.json")["init_from"] == str(TRAINED_BUNDLE)
    assert read(tmp_path / "run" / "results.json")["init_from"]["fingerprint"] == old.fingerprint()
    for stage in STAGES:
        assert (
            read(tmp_path / "run" / stage / "started_with.json")["settings"]["init_from"] == old.fingerprint()
        )
    again = ["train", "generator", "--config", tmp_path / "run", "--out", tmp_path / "run"]
    assert "already trained" in demogen(capsys, *again)[2]
    status, _, message = demogen(capsys, *again, "--init-from", "None")
    assert status == 1
    assert f"started with init_from = {old.fingerprint()}, not None" in message


def test_work_from_scratch_does_not_pass_for_a_continuation(run, tmp_path):
    shutil.copytree(RELEASE / "run" / "generator", tmp_path / "run" / "generator")
    status, _, message = run("--init-from", TRAINED_BUNDLE)
    assert status == 1
    assert "generator was started with init_from = None" in message


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--icl.model.hidden-size", 96], "icl.model.hidden_size is 96, but"),
        (["--system", "tf"], "max_run is 1, but"),
        (["--system", "no-reader"], "bootstrap.model.architecture is fast, but"),
        (["--init-from", "/no/such/bundle"], "/no/such/bundle: no such folder"),
    ],
)
def test_settings_that_the_weights_do_not_fit_are_refused_at_once(run, tmp_path, options, named):
    status, _, message = run("--init-from", TRAINED_BUNDLE, *options)
    assert status == 1
    assert named in message
    assert not (tmp_path / "run").exists()


def test_a_baseline_goes_on_as_itself_and_flags_win(new_data, tmp_path):
    old = DemoGenModel.from_pretrained(RELEASE / "run" / "model")
    parts = None, old.bootstrap, None, old.processor, old.support_settings
    DemoGenModel.from_parts(*parts, system="bootstrap", strategy="none").save_pretrained(tmp_path)
    options = ["--init-from", str(tmp_path), "--data", str(new_data.folder), "--bootstrap.model.dropout=0.1"]
    (alone,) = parse_runs(options, "run", None)
    model = alone.settings.bootstrap.model
    assert (alone.models.stages, alone.settings.system) == (["bootstrap"], "bootstrap")
    assert (model.hidden_size, model.dropout) == (16, 0.1)
    assert parse_runs([*options, "--system", "veto"], "run", None)[0].models.stages == list(STAGES)
