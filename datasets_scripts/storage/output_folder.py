"""Making a data set in a folder that may already hold one, half of one, or the user's own files."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from demogen.datasets_scripts.runtime.files import LOCK_NAME, exclusive
from demogen.datasets_scripts.storage.card import CARD
from demogen.datasets_scripts.storage.dataset import FOUND, MANIFEST, StoredDataset, read_manifest
from modeling_demogen.records import InputError

_STAGE = ".dataset.partial"
_NOT_ASKED = (FOUND, "keep_action_case")  # format 1 recorded the second


def make_once(
    out: Path, about: dict[str, Any], write: Callable[[Path], object], *, overwrite: bool = False
) -> StoredDataset:
    """Have `write` finish a data set in a scratch folder and move it to `out`, unless it is there already.

    `about` says what is asked for. A data set made from anything else is replaced only with `overwrite`.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: this is a file, but --out names a folder")
    is_new, stage = not out.exists(), out / _STAGE
    with exclusive(out):
        if (stage / MANIFEST).exists():
            _move_in(stage, out)
        if not (out / MANIFEST).exists():
            if in_the_way := [*out.glob(CARD), *out.glob("data/*.parquet")]:
                raise InputError(f"{in_the_way[0]} is in the way of the data set; choose another --out")
        elif not overwrite:
            existing = read_manifest(out)
            _require_same(existing, about)
            if not existing.changed_files():
                shutil.rmtree(stage, ignore_errors=True)
                return existing
            raise InputError(f"{out}: the data set here is damaged or was edited; --overwrite replaces it")
        shutil.rmtree(stage, ignore_errors=True)
        try:
            write(stage)
        except BaseException:
            shutil.rmtree(stage, ignore_errors=True)
            if is_new:
                with suppress(OSError):
                    (out / LOCK_NAME).unlink(missing_ok=True)
                    out.rmdir()
            raise
        _move_in(stage, out)
        return read_manifest(out)


def _require_same(existing: StoredDataset, about: dict[str, Any]) -> None:
    for setting in about | existing.about:
        there, asked = existing.about.get(setting), about.get(setting)
        if there != asked and setting not in _NOT_ASKED:
            difference = f"{setting} {there}, not {asked}"
            if isinstance(there, dict) or isinstance(asked, dict):
                difference = f"other {setting}"
            raise InputError(
                f"{existing.folder} holds a data set made with {difference}; "
                "choose another --out, or replace it with --overwrite"
            )


def _move_in(stage: Path, out: Path) -> None:
    """The manifest moves last, so `out` never looks finished too soon, and a kill here can be made good."""
    if (out / MANIFEST).exists():
        with suppress(InputError):  # a damaged manifest cannot say which files were its own
            for shards in read_manifest(out).files.values():
                for name in shards:
                    (out / name).unlink(missing_ok=True)
        (out / MANIFEST).unlink()
    (out / "data").mkdir(exist_ok=True)
    for path in [*stage.glob("data/*"), *stage.glob(CARD), stage / MANIFEST]:
        path.replace(out / path.relative_to(stage))
    shutil.rmtree(stage)
