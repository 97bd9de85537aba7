"""Pictures of grid states (Appendix N), one patch for each cell."""

import io
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from PIL import Image, ImageDraw

from demogen.datasets_scripts.builder import write_tables
from demogen.datasets_scripts.storage import StoredDataset, finish_dataset, open_dataset
from demogen.datasets_scripts.storage.output_folder import make_once
from modeling_demogen.pictures import PATCH
from modeling_demogen.records import Entity, InputError

CELLS = 6
ZOOM = 5  # shapes are drawn this much larger and averaged down, so that the smallest stay distinct
COLORS = {"red": (220, 30, 30), "green": (20, 150, 40), "blue": (30, 60, 220), "yellow": (230, 200, 0)}
AGENT_COLOR = (230, 90, 200)
HEADINGS = ("east", "north", "west", "south")  # anticlockwise, as Pillow turns
IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])  # how `datasets` stores an Image


def render(state: list[Entity]) -> Image.Image:
    """A state of gSCAN, GSRR or ReaSCAN. Boxes lie under the objects, and the agent on top."""
    picture = Image.new("RGB", (CELLS * PATCH, CELLS * PATCH), "white")
    # By cell within a layer, so that the order of a state's entities shows nowhere.
    layers = {"box": 0, "agent": 2}
    for entity in sorted(state, key=lambda e: (layers.get(str(e["shape"]), 1), e["row"], e["column"])):
        sprite = _sprite(entity["shape"], entity.get("color"), entity.get("size"), entity.get("direction"))
        picture.paste(sprite, (int(entity["column"]) * PATCH, int(entity["row"]) * PATCH), sprite)
    return picture


@cache
def _sprite(shape: str, color: Any, size: Any, direction: Any) -> Image.Image:
    side = PATCH * ZOOM * (size if shape == "box" else 1)
    sprite = Image.new("RGBA", (side, side))
    pen = ImageDraw.Draw(sprite)
    if shape == "agent":
        pen.polygon(
            [(0.15 * side, 0.2 * side), (0.9 * side, side / 2), (0.15 * side, 0.8 * side)], AGENT_COLOR
        )
        sprite = sprite.rotate(90 * HEADINGS.index(direction))
    elif shape == "box":
        pen.rectangle((0, 0, side - 1, side - 1), outline=COLORS[color], width=ZOOM)
    else:
        margin = (4 - size) * side / 10
        narrowing = (side - 2 * margin) / 4 if shape == "cylinder" else 0
        outline = (margin + narrowing, margin, side - 1 - margin - narrowing, side - 1 - margin)
        (pen.ellipse if shape == "circle" else pen.rectangle)(outline, COLORS[color])
    return sprite.reduce(ZOOM)


def render_dataset(source: str, out: Path, *, overwrite: bool = False) -> StoredDataset:
    """A copy of a benchmark with an `image` column, which models then read in place of `state`."""
    data = open_dataset(source)
    if data.world is None:
        raise InputError(f"{source}: only the states of gSCAN, GSRR and ReaSCAN can be drawn")
    if taken := [name for name in ("image", "supports") if name in data.schema.names]:
        raise InputError(
            f"{source}: it already has the column {taken[0]}; draw the data that it was made from"
        )
    about = data.about | {"rendered_from": data.content_hash}

    def write(folder: Path) -> None:
        tables = ((split, _with_images(table)) for split in data.sizes for table in data.tables(split))
        splits = write_tables(folder, tables, f"drawing {data.name}")
        finish_dataset(folder, name=f"{data.name}-images", world=data.world, about=about, splits=splits)

    return make_once(Path(out), about, write, overwrite=overwrite)


def _with_images(table: pa.Table) -> pa.Table:
    images = []
    for state in table["state"].to_pylist():
        png = io.BytesIO()
        render(state).save(png, "PNG", compress_level=1)
        images.append({"bytes": png.getvalue()})
    return table.append_column("image", pa.array(images, IMAGE))
