"""Saving a model to a folder, whole or not at all, beside the user's own files."""

import json
import re
import shutil
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from .checksum import add_checksum
from .hub import CARD, CONFIG_NAME, LEDGER, parse_ledger
from .records import InputError, writing

# Old weights would be loaded in place of new shards, however they got there.
WEIGHTS = "model*.safetensors*"
SCRATCH = ".partial"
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
def replacing(folder: Path, mark: str, stale: Callable[[Collection[str]], Collection[str]]) -> Iterator[Path]:
    """Yield an empty folder to write in, and then move its files into `folder`. A failure changes nothing.

    Args:
        mark: The file without which `folder` does not open. It leaves first and comes back last, so that
            not even a kill leaves a mixture that opens.
        stale: Given the new files' names, those of the old files that go even if nothing replaces them.
    """
    is_new, new, old = not folder.exists(), folder / SCRATCH / "new", folder / SCRATCH / "old"
    shutil.rmtree(new.parent, ignore_errors=True)
    try:
        with writing(folder):
            new.mkdir(parents=True)
            yield new
            names = [path.relative_to(new).as_posix() for path in sorted(new.rglob("*")) if path.is_file()]
            if taken := [folder / name for name in names if (folder / name).is_dir()]:
                raise InputError(f"{taken[0]} is a folder, where a file must be saved; move it away")
            leaving = sorted({*stale(names), *names}, key=lambda name: (name != mark, name))
            old.mkdir()
            _move(
                [(folder / name, old / name) for name in leaving if (folder / name).is_file()]
                + [(new / name, folder / name) for name in sorted(names, key=lambda name: name == mark)]
            )
            for emptied in sorted({(folder / name).parent for name in leaving} - {folder}, reverse=True):
                with suppress(OSError):
                    emptied.rmdir()
    finally:
        shutil.rmtree(new.parent, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # if it is empty


def _move(moves: list[tuple[Path, Path]]) -> None:
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves):
            if target.exists() and not source.exists():
                target.replace(source)
        raise


@contextmanager
def replacing_model(folder: Path) -> Iterator[Path]:
    """As `replacing`. What only the old model had goes, and the user's own files stay."""
    with replacing(folder, CONFIG_NAME, lambda names: _saved_before(folder, names)) as new:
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
        for name in {name for name in names if name.endswith(".py")} - _saved_before(folder, names):
            if (folder / name).is_file() and (folder / name).read_bytes() != (new / name).read_bytes():
                kept = name
                while (folder / kept).exists():
                    kept += ".bak"
                shutil.copy(folder / name, new / kept)
                warnings.warn(f"the model needs the name {name}, so yours is now {kept}", stacklevel=2)


def _saved_before(folder: Path, names: Collection[str]) -> set[str]:
    """The files in `folder` that belong to the model which `names` will replace."""
    listed = parse_ledger(folder / LEDGER).get("model", [])
    if (folder / CONFIG_NAME).is_file():
        listed += [*_FIRST_FILES, "generation_config.json", "provenance.json"]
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


def files_in(folder: Path) -> dict[str, Path | bytes]:
    """All but the ledger, since each place keeps its own."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and path != folder / LEDGER)
    return {path.relative_to(folder).as_posix(): path for path in paths}
