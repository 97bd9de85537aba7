"""Pictures of any cell size, and what the reader may see of a patch."""

from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image

from demogen.datasets_scripts.rendering import render
from demogen.datasets_scripts.worlds.grid import SHAPES, SIZES
from modeling_demogen import InputError
from modeling_demogen.modeling_patches import SAME_SIZE, colour_and_outline, shape_and_extent
from modeling_demogen.pictures import PATCH, PictureSchema, patches_of


@pytest.mark.parametrize("cell", [8, 12, 20, 32])
def test_the_size_of_a_cell_is_learned_and_every_object_is_found(small_gscan, cell):
    states = [row["state"] for row in small_gscan.rows("train", 80)]
    pictures = [render(state).resize((6 * cell, 6 * cell), Image.Resampling.BOX) for state in states]
    schema = PictureSchema(**PictureSchema.learn(pictures).to_dict())
    assert (schema.cell, schema.rows, schema.columns) == (cell, 6, 6)
    for state, picture in zip(states, pictures, strict=True):
        agent, *others = ([entity["row"], entity["column"]] for entity in state)
        assert (schema.encode(picture)[:, :2] - 1).tolist() == [agent, *sorted(others)]


def test_pictures_in_which_nothing_recurs_are_refused_unless_they_divide_into_patches():
    def noise(side):
        random = np.random.default_rng(0)
        return [Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8)) for _ in range(5)]

    assert PictureSchema.learn(noise(3 * PATCH)).cell == PATCH
    with pytest.raises(InputError, match="50 x 50 pixels, show no grid"):
        PictureSchema.learn(noise(50))


def test_a_size_shows_in_the_extent_and_a_shape_is_nearest_to_its_own_kind_at_any_size():
    things = [
        {"shape": s, "size": n, "color": "red", "row": 0, "column": 0} for s, n in product(SHAPES, SIZES)
    ]
    ink = torch.tensor(np.array([patches_of(render([thing]), PATCH)[0] for thing in things])) - 255.0
    shapes, extents = shape_and_extent(colour_and_outline(ink)[1])
    sizes = torch.tensor([thing["size"] for thing in things])
    assert torch.equal(extents[:, None] > SAME_SIZE * extents, sizes[:, None] > sizes)
    nearest = torch.cdist(shapes, shapes).fill_diagonal_(torch.inf).argmin(1)
    assert [things[place]["shape"] for place in nearest] == [thing["shape"] for thing in things]
