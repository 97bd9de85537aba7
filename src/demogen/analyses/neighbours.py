"""How like a split's states their nearest training states are (the paper's Table 8 and Figure 3)."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demogen.analyses.findings import Measures, NoMeaningError
from demogen.datasets_scripts.runtime.processes import progress
from demogen.datasets_scripts.storage import StoredDataset
from modeling_demogen.records import POSITION, InputError

RANKS = tuple(2**power for power in range(14))
MAX_SLOTS = 1 << 32  # over all states; a slot is usually one byte


def neighbours(
    data: StoredDataset, splits: Sequence[str], limit: int | None, seed: int
) -> dict[str, Measures]:
    """For each rank, the mean share of cells that a state has in common with that training neighbour."""
    entity = data.schema.field("state").type.value_type if "state" in data.schema.names else None
    if not isinstance(entity, pa.StructType) or not set(POSITION) <= {field.name for field in entity}:
        raise NoMeaningError.since("the states have no rows and columns")
    if "train" not in data.sizes:
        raise NoMeaningError.since("there is no train split")
    samples = {split: data.take(split, data.sample(split, limit, seed), ["state"]) for split in splits}
    grids = _grids(pa.concat_tables([*data.tables("train", ["state"]), *samples.values()])["state"])
    start = data.sizes["train"]
    train = grids[..., :start]
    ranks = np.array([rank for rank in RANKS if rank <= start])

    found = {}
    with progress("neighbours", total=sum(map(len, samples.values())), unit="state") as bar:
        filled = np.asarray(sum((slots != 0).sum(0, dtype=np.int32) for slots in train))
        for split, sample in samples.items():
            alike = np.zeros(len(ranks))
            for number in range(start, start + len(sample)):
                grid = grids[..., number]
                nearest = _by_distance(grid, train, filled)[ranks - 1]
                alike += (train[..., nearest] == grid[..., None]).all(1).mean(0)
                bar.update()
            start += len(sample)
            by_rank = dict(zip(map(str, ranks), (alike / len(sample)).tolist(), strict=True))
            found[split] = {"examples": len(sample), "by_rank": by_rank}
    return found


def _by_distance(grid: np.ndarray, train: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """Training states, nearest first and then in file order.

    With absence as one more value, all one-hot grids have the same norm, so the order by cosine is the order
    by how many slots differ. That count is `filled` for an empty grid; each slot of `grid` corrects it.
    """
    differing = filled.astype(np.min_scalar_type(grid.size))  # NumPy sorts small integers in linear time
    for cell, slot in np.argwhere(grid):
        values = train[cell, slot]
        differing += values == 0
        differing -= values == grid[cell, slot]
    return np.argsort(differing, kind="stable")


def _grids(states: pa.ChunkedArray) -> np.ndarray:
    """Value codes of shape (cells, slots, states), 0 where absent. Each occupant has its own slots."""
    entities, owner = pc.list_flatten(states), pc.list_parent_indices(states)
    columns = {field.name: pc.struct_field(entities, [field.name]) for field in entities.type}
    is_placed = pc.and_(*(pc.is_valid(columns[axis]) for axis in POSITION))
    owner = owner.filter(is_placed).to_numpy()
    if not len(owner):
        raise NoMeaningError.since("no entity has both a row and a column")
    row, column = (columns.pop(axis).filter(is_placed).to_numpy().astype(np.int32) for axis in POSITION)
    cell, cells = row * (column.max() + 1) + column, int(row.max() + 1) * int(column.max() + 1)
    # Entities with nothing but a position still differ from an empty cell.
    codes = [_codes(values.filter(is_placed)) for values in columns.values()] or [np.ones_like(row)]

    order = np.lexsort([*codes, cell, owner])
    owner, cell = owner[order], cell[order]
    place = owner.astype(np.int64) * cells + cell
    occupant = np.arange(len(place)) - np.searchsorted(place, place)
    shape = (cells, int(occupant.max() + 1) * len(codes), len(states))
    if shape[0] * shape[1] * shape[2] > MAX_SLOTS:
        raise InputError(f"{len(states):,} states of {cells:,} cells are too many to compare in memory")
    grids = np.zeros(shape, np.min_scalar_type(max(values.max() for values in codes)))
    for attribute, values in enumerate(codes):
        grids[cell, occupant * len(codes) + attribute, owner] = values[order]
    return grids


def _codes(values: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_null(values.type):
        return np.zeros(len(values), np.int32)
    return pc.index_in(values, pc.unique(values).drop_null()).fill_null(-1).to_numpy() + 1
