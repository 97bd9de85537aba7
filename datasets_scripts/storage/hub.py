"""A name that a user typed, as a local folder: the folder itself, or a download from the Hub."""

import re
from pathlib import Path
from typing import Literal

import huggingface_hub

from modeling_demogen.hub import hub_reason
from modeling_demogen.records import InputError

_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/\w[\w.-]*", re.ASCII)


def local_folder(source: str | Path, repo_type: Literal["model", "dataset"], wanted: list[str]) -> Path:
    """A path that exists wins over a Hub id. Of a repository, only files that match `wanted` are fetched."""
    path = Path(source)
    if path.exists():
        return path
    # "runs/typo" beside a folder "runs" is a mistyped path, and must not wait on the network.
    if not _HUB_ID.fullmatch(str(source)) or path.parent.is_dir():
        raise InputError(f"{source}: no such folder")
    try:
        return Path(
            huggingface_hub.snapshot_download(str(source), repo_type=repo_type, allow_patterns=wanted)
        )
    except Exception as error:  # the client's errors, and its HTTP library's, share no narrower base
        reason = hub_reason(error, repo_type)
    raise InputError(f"{source}: no such folder, and the Hub did not give it: {reason}")
