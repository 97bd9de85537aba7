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
from demogen.datasets_scripts.runtime.processes import main_first, processes, say
from demogen.datasets_scripts.runtime.stamps import STAMP, check_same, check_stamp, claim, has_stamp
from demogen.train.loop import CHECKPOINT, FINISHED, Curve
from modeling_demogen import DemoGenProcessor, InputError

PLAN = "settings.json"
_MODELS = ("bootstrap", "generator", "icl", "augmented")
_STAGES = ("model", *_MODELS, "predictions")
_WRITTEN_OVER = ("results.json", *_STAGES)


def has_stages(folder: Path) -> bool:
    """Whether a run has started anything here that depends on its recipe."""
    return any((folder / name / STAMP).exists() for name in _STAGES)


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
        if not any(self.path.glob(f"*/{STAMP}")):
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

    def trained(
        self,
        name: str,
        stamp: dict[str, Any],
        processor: DemoGenProcessor,
        train: Callable[[], tuple[Any, Curve]],
    ) -> Path:
        """The folder of a finished model, after training it if need be."""
        folder = self.path / name
        self.borrow(name, stamp, FINISHED)
        is_finished = (folder / FINISHED).exists()
        with main_first() as is_main:
            if is_main:
                claim(folder, stamp)
        if is_finished:
            say(f"{name}: already trained, in {folder}")
            return folder
        with self.timed(name):
            model, curve = train()
            with main_first() as is_main:
                if is_main:
                    _finish(folder, model, processor, curve)
        return folder

    def curves(self, names: Sequence[str]) -> dict[str, Curve]:
        return {name: read_json(self.path / name / FINISHED)["curve"] for name in names}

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


def _finish(folder: Path, model: Any, processor: DemoGenProcessor, curve: Curve) -> None:
    """The checkpoint stays until the mark is there, so a kill in between loses nothing."""
    saved = folder / "saved"
    shutil.rmtree(saved, ignore_errors=True)
    with atomic(saved) as scratch:
        model.save_pretrained(scratch)
        processor.save_pretrained(scratch)
    for path in sorted(saved.iterdir()):
        shutil.rmtree(folder / path.name, ignore_errors=True)
        path.replace(folder / path.name)
    saved.rmdir()
    write_json(folder / FINISHED, {"demogen": __version__, "curve": curve})
    for checkpoint in folder.glob(f"*{CHECKPOINT}"):
        checkpoint.unlink()
