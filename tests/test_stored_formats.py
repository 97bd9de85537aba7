"""What a release stored must open whole in every later one. Never remake a fixture: add the next version's.

format-1 is a run folder, without the copies of the code in its models, from

    demogen run --preset tiny --data-fraction 0.001 --limit 3 --icl.examples 64 --out format-1

tests/release checks its bundle's answers, and all that release 0.1 itself wrote.
"""

import json
import shutil

import datasets
import pytest

from demogen.datasets_scripts.storage import open_dataset
from tests.comparing import assert_holds
from tests.helpers import demogen
from tests.reference import ROOT

RUN = ROOT / "tests" / "fixtures" / "format-1"
OPTIONS = ["--preset", "tiny", "--data-fraction", 0.001, "--limit", 3, "--icl.examples", 64]


@pytest.mark.parametrize("name", ["data", "supports"])
def test_the_data_set_and_the_support_set_open_whole(name, tmp_path):
    ours, theirs = open_dataset(RUN / name), datasets.load_dataset(str(RUN / name), cache_dir=tmp_path)
    assert theirs.num_rows == ours.sizes
    assert theirs["train"].to_list() == list(ours.rows("train"))


def test_the_run_folder_is_taken_up_with_nothing_redone(tmp_path, capsys):
    copy = shutil.copytree(RUN, tmp_path / "run")
    status, _, messages = demogen(capsys, "run", *OPTIONS, "--out", copy)
    before, after = (json.loads((folder / "results.json").read_text()) for folder in (RUN, copy))
    assert (status, messages.count("already trained")) == (0, 3)
    assert_holds(after["splits"], before["splits"], tolerance=0)
