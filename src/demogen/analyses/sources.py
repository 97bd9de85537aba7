"""Where queries with supports come from: a run's predictions, or a support set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demogen.analyses.runs import SavedRun, find_runs
from demogen.datasets_scripts.storage import MANIFEST, StoredDataset, open_dataset
from modeling_demogen.records import InputError, Record


@dataclass(frozen=True)
class SupportSet:
    """A support set, read as a run is. Nothing has answered its queries, so none is `correct` or not."""

    data: StoredDataset

    @property
    def splits(self) -> list[str]:
        return list(self.data.sizes)

    @property
    def labels(self) -> dict[str, Any]:
        about = self.data.about
        return data_labels(self.data) | {
            "system": about.get("strategy"),
            "oracle": about.get("oracle", False),
            "leaks": about.get("leaks", []),
            "seed": about.get("seed"),
        }

    def queries(self, split: str, limit: int | None = None, seed: int = 0) -> list[Record]:
        columns = [name for name in ("instruction", "state", "supports") if name in self.data.schema.names]
        return list(self.data.rows(split, limit, seed, columns))


Source = SavedRun | SupportSet


def data_labels(data: StoredDataset) -> dict[str, Any]:
    about = {"name": data.name, "world": data.world, "content_hash": data.content_hash}
    return {"path": str(data.folder), "data": about}


def open_sources(name: str) -> list[Source]:
    """The runs at `name`, or the support set with that folder or Hub id."""
    path = Path(name)
    if path.exists() and not (path / MANIFEST).exists():
        return [*find_runs(path)]
    data = open_dataset(name)
    if "supports" not in data.schema.names:
        raise InputError(
            f"{name}: this data set has no supports; give a run, or what `demogen supports` wrote"
        )
    return [SupportSet(data)]
