"""Saving a model to a folder, whole or not at all, beside the user's own files."""

import json
import re
import shutil
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from .checksum import add_checksum
from .hub import CARD, CONFIG_NAME
from .records import InputError, writing

# Lists what each kind of save or push wrote. Only so can a stale file of ours be told from a user's.
LEDGER = "demogen_files.json"
# Old weights would be loaded in place of new shards, however they got there.
WEIGHTS = "model*.safetensors*"
_SCRATCH = ".saving"
# Release 0.1 kept no ledger. Its saves wrote these, and all the modules that they import.
_PROCESSOR_CODE = "processing_demogen.py"
_FIRST_CODE = ("modeling_bundle.py", "modeling_parts.py", _PROCESSOR_CODE)
_FIRST_FILES = ("usage.json", "retrieval/retriever.json", "retrieval/retriever.safetensors")
# A model that is saved alone may need the processor that is already in its folder.
_PROCESSOR_FILES = r"processor_config\.json|(action_tokenizer/)?tokenizer(_config)?\.json"

Files = Mapping[str, Path | bytes]


def code_in(folder: Path, first: Collection[str]) -> set[str]:
    """The modules `first`, and all that they import, as far as they are in `folder`."""
    found, waiting = set[str](), list(first)
    while waiting:
        if (name := waiting.pop()) not in found and (folder / name).is_file():
            found.add(name)
            text = (folder / name).read_text(encoding="utf-8", errors="replace")
            waiting += [f"{module}.py" for module in re.findall(r"(?m)^ *from \.(\w+) import", text)]
    return found


@contextmanager
def replacing_model(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to save a model in, and then put that in place of the model in `folder`.

    What only the old model had goes, and the user's own files stay. After a failure `folder` is as it was.
    """
    is_new, scratch = not folder.exists(), folder / _SCRATCH
    new, old = scratch / "new", scratch / "old"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with writing(folder):
            new.mkdir(parents=True)
            yield new
            for path in new.glob("*.safetensors"):
                add_checksum(path)
            # A processor here shares modules with the model, so its code must be of the same release.
            if (folder / _PROCESSOR_CODE).is_file() and not (new / _PROCESSOR_CODE).is_file():
                package = Path(__file__).parent
                source = package if (package / _PROCESSOR_CODE).is_file() else folder
                for name in code_in(source, [_PROCESSOR_CODE]) - files_in(new).keys():
                    shutil.copyfile(source / name, new / name)
            names = sorted(files_in(new))
            (new / LEDGER).write_text(json.dumps({"model": names}, indent=2) + "\n", encoding="utf-8")
            _swap(folder, new, old, [*names, LEDGER])
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # if it is empty


def _swap(folder: Path, new: Path, old: Path, names: list[str]) -> None:
    """config.json leaves first and comes back last, so that not even a kill leaves a mixture that loads."""
    ours, moves = _saved_before(folder, names), []
    for name in sorted(ours.union(names), key=lambda name: (name != CONFIG_NAME, name)):
        path, place = folder / name, old / name
        if path.is_dir() and name in names:
            raise InputError(f"{path} is a folder, where the model needs a file; move it away")
        if not path.is_file():
            continue
        if name.endswith(".py") and name not in ours and path.read_bytes() != (new / name).read_bytes():
            place = path
            while place.exists():
                place = place.with_name(f"{place.name}.bak")
            warnings.warn(f"the model needs the name {name}, so yours is now {place}", stacklevel=2)
        moves.append((path, place))
    moves += [(new / name, folder / name) for name in sorted(names, key=lambda name: name == CONFIG_NAME)]
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves):
            if target.exists() and not source.exists():
                target.replace(source)
        raise
    for emptied in {(folder / name).parent for name in ours} - {folder}:
        with suppress(OSError):
            emptied.rmdir()


def _saved_before(folder: Path, names: list[str]) -> set[str]:
    """The files in `folder` that belong to the model which `names` will replace."""
    listed = parse_ledger(folder / LEDGER).get("model", [])
    if (folder / CONFIG_NAME).is_file():
        listed += [*_FIRST_FILES, "generation_config.json"]
    ours = code_in(folder, _FIRST_CODE) | {
        name
        for name in listed
        if name != CARD
        and not fnmatch(name, WEIGHTS)
        and not re.fullmatch(_PROCESSOR_FILES, name)
        and name == Path(name).as_posix()
        and not Path(name).is_absolute()
        and ".." not in Path(name).parts
        and (folder / name).parent.resolve().is_relative_to(folder.resolve())
    }

    def variant(name: str) -> str:
        return re.sub(r"-\d{5}-of-\d{5}|\.(safetensors|index|json)", "", name)

    variants = {variant(name) for name in names if fnmatch(name, WEIGHTS)}
    return ours | {path.name for path in folder.glob(WEIGHTS) if variant(path.name) in variants}


def parse_ledger(path: Path) -> dict[str, list[str]]:
    try:
        return {kind: list(map(str, names)) for kind, names in json.loads(path.read_bytes()).items()}
    except (AttributeError, FileNotFoundError, TypeError, ValueError):
        return {}  # an edited ledger cannot say what is ours, so nothing is deleted on its word


def files_in(folder: Path) -> dict[str, Path | bytes]:
    """All but the ledger, since each place keeps its own."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and path != folder / LEDGER)
    return {path.relative_to(folder).as_posix(): path for path in paths}
