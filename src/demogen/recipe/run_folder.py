"""A run's folder: each stage has a subfolder, which is started once, resumed, and marked when finished."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demogen import __version__
from demogen.datasets_scripts.runtime.files import LOCK_NAME, atomic, read_json, write_json
from demogen.datasets_scripts.runtime.processes import agreed, main_first, processes, say
from demogen.datasets_scripts.runtime.stamps import STAMP, check_same, check_stamp, claim, has_stamp
from demogen.train.loop import CHECKPOINT, FINISHED, Curve
from demogen.train.workshop import Workshop
from modeling_demogen import InputError
from modeling_demogen.part_files import part_folder
from modeling_demogen.parts import Part

PLAN = "settings.json"
_MODELS = ("bootstrap", "generator", "icl", "augmented")
FITTED = "fitted"  # in a part's folder, which also has its checkpoints
_STAGES = ("model", *_MODELS, "predictions")
_WRITTEN_OVER = ("results.json", "parts", *_STAGES)


def has_stages(folder: Path) -> bool:
    """Whether a run has started anything here that depends on its recipe."""
    return any((folder / name / STAMP).exists() for name in _STAGES) or any(folder.glob(f"parts/*/{STAMP}"))


@dataclass
class RunFolder:
    """`others` are run folders whose finished stages may be copied instead of made again.

    With `kept_seconds`, the stages' times go there and not to the folder.
    """

    path: Path
    others: Sequence[Path] = ()
    kept_seconds: dict[str, float] | None = None

    def require_ours(self) -> None:
        """Refuse a folder that is no run's, but has something where a run would write."""
        if self.path.is_file():
            raise InputError(f"{self.path}: this is a file, but --out names a folder")
        if not any(self.path.glob(f"*/{STAMP}")) and not has_stages(self.path):
            for path in (self.path / name for name in _WRITTEN_OVER):
                if path.is_file() or any(path.glob("[!.]*")):
                    raise InputError(f"{path} is in the way of the run; choose another --out")

    def require_started_from(self, fingerprint: str | None) -> None:
        """Refuse models that started from another bundle. A stamp that names none started from scratch."""
        for folder in (self.path / name for name in _MODELS):
            if (folder / STAMP).exists():
                check_stamp(folder, {})  # its format
                started = read_json(folder / STAMP)["settings"].get("init_from")
                check_same({"init_from": started}, {"init_from": fingerprint}, folder)

    def borrow(self, name: str, stamp: dict[str, Any], mark: str) -> None:
        """Copy in another run's stage, if it was started with `stamp` and has the finishing `mark`."""
        with main_first() as is_main:
            for source in (other / name for other in self.others if is_main):
                if not (self.path / name).exists() and (source / mark).exists() and has_stamp(source, stamp):
                    say(f"{name}: reusing {source}")
                    with atomic(self.path / name) as scratch:
                        shutil.copytree(source, scratch, ignore=shutil.ignore_patterns(LOCK_NAME))

    def has(self, name: str) -> bool:
        return agreed((self.path / name).exists)

    def trained(
        self,
        name: str,
        stamp: dict[str, Any],
        train: Callable[[], tuple[Any, Curve]],
        save: Callable[[Any, Path], None],
        label: str | None = None,
    ) -> Path:
        """The folder of a finished stage, after training it if need be.

        The checkpoint stays until the mark is there, so a kill in between loses nothing.
        """
        folder = self.path / name
        self.borrow(name, stamp, FINISHED)
        with main_first() as is_main:
            if is_main:
                claim(folder, stamp)
        if self.has(f"{name}/{FINISHED}"):
            say(f"{label or name}: already trained, in {folder}")
            return folder
        with self.timed(label or name):
            trained, curve = train()
            with main_first() as is_main:
                if is_main:
                    save(trained, folder)
                    write_json(folder / FINISHED, {"demogen": __version__, "curve": curve})
                    for checkpoint in folder.glob(f"*{CHECKPOINT}"):
                        checkpoint.unlink()
        return folder

    def fitted(self, name: str, stamp: dict[str, Any], part: Part, workshop: Workshop) -> Path:
        """The folder that a part has saved itself in, after fitting it if need be."""

        def fit() -> tuple[Part, Curve]:
            part.fit(workshop)
            return part, workshop.curve

        def save(part: Part, folder: Path) -> None:
            shutil.rmtree(folder / FITTED, ignore_errors=True)
            (folder / FITTED).mkdir()
            part.save(folder / FITTED)

        return self.trained(part_folder(name), stamp, fit, save, label=name) / FITTED

    def curves(self, models: Sequence[str], parts: Sequence[str]) -> dict[str, Curve]:
        folders = {name: name for name in models} | {name: part_folder(name) for name in parts}
        curves = {name: read_json(self.path / folder / FINISHED)["curve"] for name, folder in folders.items()}
        return {name: curve for name, curve in curves.items() if curve}

    def seconds(self) -> dict[str, float]:
        path = self.path / "seconds.json"
        return read_json(path) if path.exists() else {}

    @contextmanager
    def timed(self, name: str, is_repeat: bool = False) -> Iterator[None]:
        """Record the wall time of the attempt that finishes a stage."""
        start = time.perf_counter()
        yield
        if processes().is_main_process and not is_repeat:
            self.add_seconds({name: round(time.perf_counter() - start, 1)})

    def add_seconds(self, seconds: dict[str, float]) -> None:
        if self.kept_seconds is None:
            write_json(self.path / "seconds.json", self.seconds() | seconds)
        else:
            self.kept_seconds |= seconds
