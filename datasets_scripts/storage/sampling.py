"""Random rows of a split, encoded, with errors that name the row."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from demogen.datasets_scripts.storage.dataset import StoredDataset
from modeling_demogen.episodes import Episode
from modeling_demogen.records import InputError, Record


def encode_rows(
    data: StoredDataset,
    split: str,
    numbers: Iterable[int],
    rows: Iterable[Record],
    encode: Callable[[Record], Episode],
) -> Iterator[Episode]:
    for number, row in zip(numbers, rows, strict=True):
        try:
            yield encode(row)
        except InputError as error:
            raise InputError(f"{data.folder}, split {split}, row {number + 1}: {error}") from None


def sample_episodes(
    data: StoredDataset,
    split: str,
    limit: int | None,
    seed: int,
    encode: Callable[[Record], Episode],
    more_columns: Sequence[str] = (),
) -> list[Episode]:
    """A random sample of a split. Annotations are not even read."""
    wanted = ["instruction", "state", "image", "actions", *more_columns]
    rows = data.rows(split, limit, seed, [name for name in wanted if name in data.schema.names])
    return list(encode_rows(data, split, data.sample(split, limit, seed), rows, encode))
