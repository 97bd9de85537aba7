"""Random rows of a split, encoded, with errors that name the row."""

from collections.abc import Callable, Iterable, Sequence

from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.storage.dataset import StoredDataset
from modeling_demogen.episodes import Episode
from modeling_demogen.records import InputError, Record


def encode_rows(
    data: StoredDataset,
    split: str,
    numbers: Iterable[int],
    rows: Iterable[Record],
    encode: Callable[[Record], Episode],
) -> list[Episode | None]:
    """A test or dev row may hold what `train` never had. It is None, with a note, unless every row is so."""
    episodes, faults = list[Episode | None](), []
    for number, row in zip(numbers, rows, strict=True):
        try:
            episodes.append(encode(row))
        except InputError as error:
            episodes.append(None)
            faults.append(f"{data.folder}, split {split}, row {number + 1}: {error}")
            if split == "train":
                break
    if faults and (split == "train" or len(faults) == len(episodes)):
        raise InputError(faults[0])
    if faults:
        say(f"note: the models cannot read {len(faults)} of {len(episodes)} rows. The first is {faults[0]}")
    return episodes


def sample_episodes(
    data: StoredDataset,
    split: str,
    limit: int | None,
    seed: int,
    encode: Callable[[Record], Episode],
    more_columns: Sequence[str] = (),
    block: slice = slice(None),
) -> list[Episode]:
    """A random sample of a split, or a block of it. Annotations are not even read."""
    wanted = ["instruction", "state", "image", "actions", *more_columns]
    numbers = data.sample(split, limit, seed)[block]
    rows = data.numbered_rows(split, numbers, [name for name in wanted if name in data.schema.names])
    episodes = encode_rows(data, split, numbers, rows, encode)
    return [episode for episode in episodes if episode is not None]
