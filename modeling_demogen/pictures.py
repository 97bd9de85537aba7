"""A picture of a grid as a state. Each patch that is not blank is an entity: its row, column and pixels."""

import importlib
import io
import math
import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .records import InputError

PATCH = 12  # pixels on a side. A cell of any other size is scaled to this.
PATCH_VALUES = PATCH * PATCH * 3
MOST_CELLS, MOST_PIXELS = 16, 2048  # on a side
FAINT = 32  # a patch is blank if no value is further than this from the blank patch's
AGENT_SHARE = 0.9
PICTURES_TRIED = 200  # for the size of a cell


def read_picture(image: object, size: tuple[int, int] | None = None) -> Any:
    """In RGB, from a path, a PIL image or a data set's {"bytes": ...}. `size` is the only one to accept."""
    if image is None:
        raise InputError("the image is missing; this model was trained on pictures, and reads no state")
    # By name, so that a model of ordinary states loads where Pillow is absent.
    pillow = importlib.import_module("PIL.Image")
    if isinstance(image, Mapping):
        image = io.BytesIO(image["bytes"]) if image.get("bytes") else image.get("path")
    if not isinstance(image, str | Path | io.BytesIO | pillow.Image):
        raise InputError(f"the image must be a path, a PIL image or its bytes, not {reprlib.repr(image)}")
    try:
        if isinstance(image, pillow.Image):
            return _checked(image, size)
        with pillow.open(image, formats=["PNG", "JPEG", "BMP", "GIF", "WEBP"]) as opened:
            return _checked(opened, size)
    except (OSError, pillow.DecompressionBombError) as error:
        raise InputError(f"the image cannot be read: {error}") from None


def _checked(picture: Any, size: tuple[int, int] | None) -> Any:
    found = f"the image is {picture.width} x {picture.height} pixels"
    if size not in (None, picture.size):
        raise InputError(f"{found}; training had {size[0]} x {size[1]}")
    if max(picture.size) > MOST_PIXELS:
        raise InputError(f"{found}; the limit is {MOST_PIXELS} on a side")
    return picture.convert("RGB")


def patches_of(picture: Any, cell: int) -> np.ndarray:
    """(rows * columns, PATCH_VALUES), row by row."""
    rows, columns = picture.height // cell, picture.width // cell
    box = importlib.import_module("PIL.Image").Resampling.BOX  # under which no cell bleeds into the next
    pixels = np.asarray(picture.resize((columns * PATCH, rows * PATCH), box))
    return pixels.reshape(rows, PATCH, columns, -1).swapaxes(1, 2).reshape(-1, PATCH_VALUES)


def find_cell(pictures: Sequence[Any]) -> int:
    """The side in pixels at which the same few patches recur.

    Twice that shows each thing in four places, and half of it cuts each thing into four pieces.
    """
    width, height = pictures[0].size
    shared = math.gcd(width, height)
    sides = [side for side in range(-(-max(width, height) // MOST_CELLS), shared + 1) if not shared % side]
    kinds = {}
    for side in sides:
        # Coarsely, so that the noise of a lossy format counts for less.
        seen = Counter(bytes(patch) for one in pictures for patch in patches_of(one, side) // FAINT)
        _, *shown = (count for _, count in seen.most_common())
        if 2 * shown.count(1) < sum(shown):
            kinds[side] = len(shown) / side**1.5
    if not kinds and PATCH not in sides:
        raise InputError(
            f"the pictures, of {width} x {height} pixels, show no grid of up to {MOST_CELLS} by {MOST_CELLS} "
            f"square cells that recur; scale them so that a cell is {PATCH} pixels"
        )
    return min(kinds, key=kinds.__getitem__, default=PATCH)


@dataclass
class PictureSchema:
    """What training pictures have in common. The two patches are kept as hexadecimal text."""

    rows: int
    columns: int
    blank: str  # the commonest patch
    agent: str | None  # the patch that nearly every picture has exactly once
    cell: int = PATCH  # pixels on a side

    def __post_init__(self) -> None:
        self._blank = _from_hex(self.blank)
        self._agent = None if self.agent is None else _from_hex(self.agent) - self._blank
        self._cells = np.indices((self.rows, self.columns), dtype=np.int16).reshape(2, -1).T + 1

    @classmethod
    def learn(cls, images: Iterable[object]) -> "PictureSchema":
        images = list(images)
        size = read_picture(images[0]).size
        cell = find_cell([read_picture(image, size) for image in images[:PICTURES_TRIED]])
        everywhere, once = Counter[bytes](), Counter[bytes]()
        for image in images:
            found = Counter(map(bytes, patches_of(read_picture(image, size), cell)))
            everywhere.update(found)
            once.update(patch for patch, times in found.items() if times == 1)
        agents = (patch.hex() for patch, times in once.most_common(1) if times >= AGENT_SHARE * len(images))
        blank = everywhere.most_common(1)[0][0].hex()
        return cls(size[1] // cell, size[0] // cell, blank, next(agents, None), cell)

    def to_dict(self) -> dict[str, Any]:
        stored = asdict(self)
        if self.cell == PATCH:
            del stored["cell"]  # as in stored fingerprints
        return stored

    def encode(self, image: object) -> np.ndarray:
        """(entities, 2 + PATCH_VALUES): row and column from 1, then the difference from the blank patch.

        The patch that looks most like the agent's comes first.
        """
        picture = read_picture(image, (self.columns * self.cell, self.rows * self.cell))
        ink = patches_of(picture, self.cell) - self._blank
        shown = np.flatnonzero(np.abs(ink).max(1) > FAINT)
        if self._agent is not None:
            if not len(shown):
                raise InputError("the image is blank; every picture in training showed an agent")
            agent = shown[np.abs(ink[shown] - self._agent).sum(1).argmin()]
            shown = np.concatenate([[agent], shown[shown != agent]])
        return np.concatenate([self._cells[shown], ink[shown]], 1)


def _from_hex(patch: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(patch), dtype=np.uint8).astype(np.int16)
