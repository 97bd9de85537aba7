"""Pictures: drawing them, and reading them back as patches."""

import io
import json
from itertools import product

import datasets
import numpy as np
import pytest
from PIL import Image

from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.rendering import render, render_dataset
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.datasets_scripts.worlds.grid import COLORS, SHAPES, SIZES
from modeling_demogen import DemoGenModel, InputError
from tests.helpers import BRIEF, demogen, random_model

AGENT = {"shape": "agent", "direction": "east", "row": 2, "column": 3}


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    build_dataset("gscan", folder / "states", fraction=0.001)
    return render_dataset(str(folder / "states"), folder / "pictures")


@pytest.fixture(scope="module")
def processor(pictures):
    return learn_processor(pictures, 16)


def test_every_kind_of_object_looks_different_and_stays_in_its_cell(processor):
    seen = set()
    for shape, color, size in product(SHAPES, COLORS, SIZES):
        thing = {"shape": shape, "color": color, "size": size, "row": 0, "column": 5}
        entities = processor.encode_query({"instruction": "push", "image": render([AGENT, thing])}).entities
        assert entities[:, :2].tolist() == [[3, 4], [1, 6]]
        seen.add(entities[1].tobytes())
    assert len(seen) == 48


def test_the_agent_and_every_object_are_found_from_the_pixels_alone(pictures, processor):
    for row in pictures.rows("test_d", 40):
        cells = (processor.encode_query(row | {"state": None}).entities[:, :2] - 1).tolist()
        agent, *others = ([entity["row"], entity["column"]] for entity in row["state"])
        assert cells == [agent, *sorted(others)]
        assert render(row["state"]).tobytes() == render(row["state"][::-1]).tobytes()


def test_datasets_opens_the_pictures(pictures, tmp_path):
    dev = datasets.load_dataset(str(pictures.folder), split="dev", cache_dir=tmp_path)
    row = dev[0]
    assert (row["image"].size, row["image"].tobytes()) == ((72, 72), render(row["state"]).tobytes())


@pytest.mark.parametrize(("mode", "suffix"), [("RGB", "png"), ("RGBA", "png"), ("RGB", "bmp")])
def test_a_picture_reads_alike_however_it_is_saved(pictures, processor, tmp_path, mode, suffix):
    row = next(pictures.rows("dev"))
    render(row["state"]).convert(mode).save(path := tmp_path / f"state.{suffix}")
    found = processor.encode_query({"instruction": row["instruction"], "image": str(path)})
    assert np.array_equal(found.entities, processor.encode_query(row).entities)


def png(size):
    Image.new("RGB", size, "white").save(stream := io.BytesIO(), "PNG")
    return {"bytes": stream.getvalue()}


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (None, "trained on pictures"),
        (png((360, 360)), "360 x 360 pixels; training had 72 x 72"),
        (png((72, 72)), "blank"),
        ({"bytes": b"not a picture"}, "cannot be read"),
        ("no-such-file.png", "no-such-file.png"),
        (7, "must be a path"),
    ],
)
def test_a_bad_picture_is_named(processor, image, message):
    with pytest.raises(InputError, match=message):
        processor.encode_query({"instruction": "push a circle", "image": image, "state": [AGENT]})


def test_a_model_of_states_refuses_a_picture(gscan_processor):
    with pytest.raises(InputError, match="not trained on pictures"):
        gscan_processor.encode_query({"instruction": "push a circle", "image": png((72, 72))})


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *(("bootstrap", {"architecture": name}) for name in ("fast", "reader", "paper", "vilbert")),
        ("icl", {"architecture": "paper"}),
        ("icl", {"sees_query": True}),
    ],
)
def test_a_model_sees_the_pixels(processor, kind, settings):
    model = random_model(kind, processor, **settings)
    losses = set()
    for size in (1, 4):
        image = render([AGENT, {"shape": "circle", "color": "red", "size": size, "row": 2, "column": 4}])
        support = {"instruction": "pull", "actions": ["walk"]}
        record = {"instruction": "push", "image": image, "actions": ["walk"], "supports": [support]}
        losses.add(model(**processor(record)).loss.item())
    assert len(losses) == 2


def test_a_run_on_pictures_answers_from_a_file(pictures, tmp_path, capsys):
    assert demogen(capsys, "run", *BRIEF, "--data", pictures.folder, "--out", tmp_path / "run")[0] == 0
    row = next(pictures.rows("dev"))
    (tmp_path / "state.png").write_bytes(row["image"]["bytes"])
    query = ["--instruction", row["instruction"], "--image", tmp_path / "state.png"]
    status, output, _ = demogen(capsys, "predict", tmp_path / "run", *query)
    expected = DemoGenModel.from_pretrained(tmp_path / "run" / "model").predict(row)
    assert (status, {"id": row["id"]} | json.loads(output)) == (bool(expected["refusal"]), expected)
