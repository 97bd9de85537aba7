"""Importing a data set that is on the Hub in someone else's format."""

import json

import pytest
from huggingface_hub import HfApi

from demogen.datasets_scripts.storage import open_dataset

ROW = json.dumps({"commands": "hop twice", "actions": "HOP HOP"}).encode() + b"\n"
CARD = b"""---
configs:
- {config_name: short, data_files: [{split: test, path: short/*}]}
- {config_name: long, data_files: [{split: test, path: long/*}]}
---
"""


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({"data/test-00000-of-00001.jsonl": ROW * 2, "load.py": b""}, []),
        ({"README.md": CARD, "short/a.jsonl": ROW, "long/a.jsonl": ROW * 2}, ["--subset", "long"]),
    ],
)
def test_a_hub_id_is_imported(hub, demogen, tmp_path, files, flags):
    HfApi().create_repo("them/hops", repo_type="dataset")
    for name, content in files.items():
        HfApi().upload_file(
            path_or_fileobj=content, path_in_repo=name, repo_id="them/hops", repo_type="dataset"
        )
    assert "run `demogen data import them/hops" in demogen("data", "check", "them/hops", fails=True)
    demogen("data", "import", "them/hops", "--out", "out", "--instruction-column", "commands", *flags)
    data = open_dataset("out")
    assert (data.name, [row["actions"] for row in data.rows("test")]) == ("hops", [["HOP", "HOP"]] * 2)
    fetched = [path.as_posix() for path in (tmp_path / "cache").rglob("*")]
    assert not [path for path in fetched if path.endswith(("load.py", "short/a.jsonl"))]
