"""Hashes of files and of rows."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def rows_digest(table: pa.Table) -> str:
    """A hash of the values alone. A parquet file's bytes also depend on the library that wrote it."""
    digest = hashlib.sha256()
    for name, column in zip(table.column_names, table.columns, strict=True):
        digest.update(name.encode())
        for part in _contents(column.combine_chunks()):
            digest.update(part)
    return digest.hexdigest()


def _contents(array: pa.Array) -> Iterator[bytes]:
    """Arrow's own buffers will not do: they hold arbitrary bytes under nulls and outside slices."""
    yield len(array).to_bytes(8, "little")
    if array.null_count:
        yield array.is_valid().to_numpy(zero_copy_only=False).tobytes()
        array = array.drop_null()
    if not len(array):
        return
    if pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield field.name.encode()
            yield from _contents(child)
    elif isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        yield from _contents(pc.list_value_length(array))
        yield from _contents(array.flatten())
    elif pa.types.is_primitive(array.type):
        yield array.to_numpy(zero_copy_only=False).tobytes()
    elif pa.types.is_dictionary(array.type):
        yield from _contents(array.dictionary_decode())
    else:
        array = array.cast(pa.binary())
        yield from _contents(pc.binary_length(array))
        yield pc.binary_join(pa.ListArray.from_arrays([0, len(array)], array), b"")[0].as_py()
