"""Making a data set in a folder that may already hold one, half of one, or the user's own files."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from demogen.datasets_scripts.runtime.files import LOCK_NAME, exclusive
from demogen.datasets_scripts.storage.card import CARD
from demogen.datasets_scripts.storage.dataset import FOUND, MANIFEST, StoredDataset, read_manifest
from modeling_demogen.records import InputError
from modeling_demogen.saving import SCRATCH, replacing

_OLD_DEFAULTS = (True, False, "instruction", "actions")


def make_once(
    out: Path, about: dict[str, Any], write: Callable[[Path], object], *, overwrite: bool = False
) -> StoredDataset:
    """Have `write` finish a data set in a scratch folder and move it to `out`, unless it is there already.

    `about` says what is asked for. A data set made from anything else is replaced only with `overwrite`.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: this is a file, but --out names a folder")
    is_new = not out.exists()
    with exclusive(out):
        there = [path.relative_to(out).as_posix() for path in (*out.glob(CARD), *out.glob("data/*.parquet"))]
        if not (out / MANIFEST).exists():
            if there and not (out / SCRATCH / "old").exists():  # which a kill leaves while files move in
                raise InputError(f"{out / there[0]} is in the way of the data set; choose another --out")
        elif overwrite:
            there = []
            with suppress(InputError):  # a damaged manifest cannot say which files were its own
                there = [name for shards in read_manifest(out).files.values() for name in shards]
        else:
            _require_same(existing := read_manifest(out), about)
            if existing.changed_files():
                raise InputError(
                    f"{out}: the data set here is damaged or was edited; --overwrite replaces it"
                )
            return existing
        try:
            with replacing(out, MANIFEST, lambda _: there) as new:
                write(new)
        except BaseException:
            if is_new:
                with suppress(OSError):
                    (out / LOCK_NAME).unlink(missing_ok=True)
                    out.rmdir()
            raise
        return read_manifest(out)


def _require_same(existing: StoredDataset, about: dict[str, Any]) -> None:
    for setting in about | existing.about:
        there, asked = existing.about.get(setting), about.get(setting)
        # Format 1 recorded a flag that is gone, and the default columns by their names.
        is_old_default = "keep_action_case" in existing.about and asked is None and there in _OLD_DEFAULTS
        if there != asked and setting != FOUND and not is_old_default:
            difference = f"{setting} {there}, not {asked}"
            if isinstance(there, dict) or isinstance(asked, dict):
                difference = f"other {setting}"
            raise InputError(
                f"{existing.folder} holds a data set made with {difference}; "
                "choose another --out, or replace it with --overwrite"
            )
