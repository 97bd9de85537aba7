"""`demogen augment`."""

import json
from pathlib import Path
from typing import Annotated

import tyro

from demogen.datasets_scripts.runtime.files import atomic
from demogen.datasets_scripts.runtime.processes import progress, say
from demogen.datasets_scripts.storage import MANIFEST, open_dataset
from demogen.loading import load_bundle
from demogen.recipe.plans import read_plan
from demogen.recipe.run_folder import PLAN
from demogen.train.new_pairs import new_pairs
from demogen.train.workshop import TRAINING_SPLITS
from modeling_demogen import InputError
from modeling_demogen.prompting import Prompting


def augment(
    run: Annotated[str, tyro.conf.arg(metavar="RUN")],
    /,
    count: int,
    out: Path,
    data: str | None = None,
    min_confidence: float = Prompting.min_confidence,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Write new, solved pairs that training lacks, as JSON Lines. A model wrote them, and some are wrong.

    Args:
        run: A finished run's folder. With --data, any bundle's folder or Hub id.
        count: Write up to this many.
        out: The file to write.
        data: The data set that it was trained on. The default is the run's. No test split is read.
        min_confidence: Leave out a pair whose `confidence` is less than this.
        seed: Seed of every random choice.
        overwrite: Replace the file if it exists.
    """
    if count < 1 or seed < 0 or not 0 <= min_confidence <= 1:
        raise InputError("--count must be at least 1, --seed at least 0, and --min-confidence from 0 to 1")
    if out.is_dir() or (out.exists() and not overwrite):
        raise InputError(
            f"{out}: something is here already; choose another --out, or give --overwrite for a file"
        )
    bundle, stored = load_bundle(run), open_dataset(data or _data_of(Path(run)))
    if missing := [split for split in TRAINING_SPLITS if split not in stored.sizes]:
        raise InputError(f"{stored.folder}: it has no {missing[0]} split, so no run was trained on it")
    written = 0
    with atomic(out) as scratch, progress("pairs", total=count, unit="pair", delay=2) as bar:
        with scratch.open("w", encoding="utf-8") as stream:
            for pair in new_pairs(bundle, stored, count, min_confidence, seed):
                if stored.separator == " ":
                    pair["actions"] = " ".join(pair["actions"])
                stream.write(json.dumps(pair, ensure_ascii=False) + "\n")
                written += 1
                bar.update()
        if not written:
            raise InputError(f"{run}: its proposers gave no new pair that the solver is sure enough of")
    say(f"wrote {written:,} model-written pairs to {out}" + "; no more were found" * (written < count))


def _data_of(run: Path) -> str:
    if (run / PLAN).is_file() and (named := read_plan(run / PLAN).data):
        return named
    for folder in (run / "data", *[run.parent / "data"] * run.name.startswith("seed-")):
        if (folder / MANIFEST).is_file():
            return str(folder)
    raise InputError(f"{run}: it does not say what it was trained on; name that data set with --data")


def main(arguments: list[str]) -> None:
    tyro.cli(augment, args=arguments, prog="demogen augment", config=(tyro.conf.FlagCreatePairsOff,))
