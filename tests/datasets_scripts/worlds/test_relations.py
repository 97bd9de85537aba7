"""GSRR and ReaSCAN: their rules, what is generated, and how their published files are imported."""

import json
import zipfile

import pyarrow as pa
import pytest

from benchmarks.data_profile import profile
from demogen.datasets_scripts.audit import check_dataset
from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.importing.importer import import_dataset
from demogen.datasets_scripts.storage import finish_dataset, write_shard
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.datasets_scripts.strategies import Resources, find_strategy, find_supports
from demogen.datasets_scripts.worlds import WORLDS, grid
from demogen.datasets_scripts.worlds.reascan import language as reascan
from demogen.evaluation.paper_figures import SCORES
from modeling_demogen import SupportSettings
from modeling_demogen.records import InputError
from tests.analyses.handmade import agent, thing
from tests.datasets_scripts.importing.test_original import example
from tests.reference import reference_file

NAMES = ("gsrr", "reascan")
each_world = pytest.mark.parametrize("name", NAMES)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return {name: build_dataset(name, tmp_path_factory.mktemp(name), fraction=0.008) for name in NAMES}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return {
        name: import_dataset(reference_file(f"{name}-reference.json.gz"), tmp_path_factory.mktemp(name))
        for name in NAMES
    }


def stored(folder, world, about=None, **splits):
    for split, rows in splits.items():
        write_shard(folder, split, 0, pa.Table.from_pylist(rows))
    return finish_dataset(folder, name=world, world=world, about=about or {}, splits=list(splits))


def resources(data):
    return Resources(data, learn_processor(data, 4), None, None, SupportSettings(count=4), 0)


@pytest.mark.parametrize(("name", "size", "ambiguous"), [("gsrr", 1000, 4), ("reascan", 1356, 0)])
def test_our_rules_agree_with_the_original_examples(reference, name, size, ambiguous):
    report = check_dataset(reference[name].folder)
    assert (report["world"], report["problems"]) == (name, [])
    assert set(report["splits"]) == ({"test"} if name == "reascan" else set(WORLDS[name].split_summaries))
    totals = [
        sum(split.get(count, 0) for split in report["splits"].values())
        for count in ("examples", "actions_agree", "rule_agrees", "referent_agrees", "ambiguous")
    ]
    assert totals == [size, size, size, size - ambiguous, ambiguous]


@each_world
def test_generated_data_is_like_the_original(built, reference, name):
    ours, theirs = profile(built[name]), profile(reference[name])
    for figure in ("mean_length", "length_deviation", "mean_objects"):
        assert ours[figure] == pytest.approx(theirs[figure], rel=0.07)
    for shares in ("object_shares", "relation_shares"):
        for value in ours[shares] | theirs[shares]:
            # GSRR's reference has 500 such examples, so a share's standard error is up to 0.02.
            tolerance = 0.07 if name == "gsrr" else 0.04
            assert ours[shares].get(value, 0) == pytest.approx(theirs[shares].get(value, 0), abs=tolerance)


@each_world
def test_every_built_example_obeys_the_rules(built, name):
    report = check_dataset(built[name].folder)
    assert report["problems"] == [] and set(report["splits"]) == set(WORLDS[name].split_summaries)
    for counts in report["splits"].values():
        assert (
            counts["actions_agree"]
            == counts["referent_agrees"]
            == counts["rule_agrees"]
            == counts["examples"]
        )
        assert counts.get("rule_matches_in_train", 0) == 0
    assert all(set(scores.exact_match) <= set(report["splits"]) for scores in SCORES[name].values())
    for row in built[name].rows("dev"):
        places = [(each["row"], each["column"], each["shape"] == "box") for each in row["state"][1:]]
        assert places == sorted(set(places))  # so their order says nothing


@each_world
def test_the_least_fraction_has_every_split_and_a_seed_repeats(tmp_path, name):
    first, again, other = (
        build_dataset(name, tmp_path / str(number), seed=seed, fraction=1e-9)
        for number, seed in enumerate([1, 1, 2])
    )
    assert first.sizes == dict.fromkeys(WORLDS[name].split_summaries, 2)
    assert first.content_hash == again.content_hash != other.content_hash


@each_world
def test_only_a_generated_card_lists_departures(built, reference, name):
    ours, theirs = ((data[name].folder / "README.md").read_text() for data in (built, reference))
    for departure in WORLDS[name].departures:
        assert departure in ours and departure not in theirs
    assert WORLDS[name].credit in ours and f"license: {WORLDS[name].licence}" in theirs


def test_reascans_determiners_boxes_and_held_out_words(built, reference):
    seen = set()
    for data, split in [(reference["reascan"], "test"), (built["reascan"], "train")]:
        for row in data.rows(split, 500):
            command, objects = reascan.parse(row["instruction"]), row["state"][1:]
            alone = [len(reascan.fitting(said, objects)) == 1 for said in command.descriptions[1:]]
            assert [word == "the" for word in command.determiners] == alone
            assert command.text == row["instruction"]
            boxes = [each for each in objects if each["shape"] == "box"]
            assert all(max(box["row"], box["column"]) + box["size"] <= grid.GRID_SIZE for box in boxes)
            seen.update(command.determiners)
    assert seen == {"a", "the"}
    for split, words in {"test_a1": "yellow square", "test_b2": "same size", "test_c2": "that is"}.items():
        count = 2 if split == "test_c2" else 1
        assert all(row["instruction"].count(words) >= count for row in built["reascan"].rows(split))


CIRCLES = [
    agent(5, 5),
    *(thing("red", "circle", size, size, 0) for size in (1, 2, 3)),
    thing("blue", "square", 1, 2, 4),
]


@pytest.mark.parametrize(
    ("name", "instruction", "row"),
    [
        ("reascan", "the small circle", None),  # comparative, so two circles are small
        ("reascan", "the small circle that is in the same row as a blue square", 2),
        ("reascan", "the big circle that is in the same row as a blue square", 2),
        ("reascan", "the square that is in the same row as a blue square", None),  # not itself
        (
            "reascan",
            "the square that is in the same row as a red circle that is in the same column as a big circle",
            2,
        ),
        (
            "reascan",
            "the square that is in the same row as a red circle and in the same column as a big circle",
            None,
        ),
        ("gsrr", "a circle north of a circle", None),
        ("gsrr", "a small circle north of a small circle", 1),  # the smallest of the others
        ("gsrr", "a big circle next to a red circle", 3),
        ("gsrr", "a square east of a circle", None),  # not adjacent
    ],
)
def test_referents(name, instruction, row):
    found = WORLDS[name].referent(WORLDS[name].parse(f"Walk to {instruction}."), CIRCLES)
    assert (found and found["row"]) == row


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("gsrr", "push a circle"),
        ("reascan", "push the red small circle"),
        ("reascan", "push the circle and inside of a red box"),
    ],
)
def test_an_instruction_outside_the_grammar_is_refused(name, instruction):
    with pytest.raises(InputError, match=f"not in {WORLDS[name].title}'s grammar"):
        WORLDS[name].parse(instruction)


@pytest.mark.parametrize(
    ("name", "split"),
    [("gsrr", "test_iii"), ("reascan", "test_a2"), ("reascan", "test_b1"), ("reascan", "test_c2")],
)
def test_held_out_examples_in_train_are_caught(tmp_path, built, name, split):
    rows = list(built[name].rows(split, 5))
    report = check_dataset(stored(tmp_path, name, train=rows[:1], **{split: rows}).folder)
    assert report["splits"][split]["rule_matches_in_train"] == 1
    assert any("break the split rules" in problem for problem in report["problems"])


def test_paraphrased_rows_are_audited_by_their_original_wording(tmp_path, small_gscan):
    def reworded(split, rows):
        extra = {"instruction": f"do {split}", "template": "do"}
        return [row | extra | {"original_instruction": row["instruction"]} for row in rows]

    train = reworded("train", small_gscan.rows("test_g", 3))
    test = reworded("test", small_gscan.rows("test_g", 5))
    data = stored(tmp_path, "gscan", {"original": {"k_shot": 3}}, train=train, test_g=test)
    report = check_dataset(data.folder)
    assert (report["problems"], report["splits"]["test_g"]["train_overlap"]) == ([], 3)
    with pytest.raises(InputError, match="paraphrased"):
        find_strategy("heuristic")(resources(data))


@each_world
def test_the_oracles_supports_are_right(built, name):
    given, rows = resources(built[name]), list(built[name].rows("dev", 20))
    for strategy in ("heuristic", "random", "other-states"):
        if (name, strategy) == ("reascan", "other-states"):
            with pytest.raises(InputError, match="no meaning on ReaSCAN"):
                find_strategy(strategy)(given)
            continue
        found = find_supports(find_strategy(strategy)(given), rows)
        assert any(found) if strategy == "other-states" else all(found)
        for row, supports in zip(rows, found, strict=True):
            for each in supports:
                assert each["actions"] == WORLDS[name].solve(
                    each["instruction"], each.get("state", row["state"])
                )


def reascan_file(*splits):
    """A box's corner shares the target's cell, and another lies in the way of the push."""
    objects = ("blue", "circle", 1, 0, 3), ("green", "box", 2, 0, 3), ("red", "box", 1, 0, 4)
    command = "push,the,circle,that,is,inside,of,the,green,box"
    examples = {split: [example(command, "walk,push,push", (0, 2), *objects)] for split in splits}
    return json.dumps({"examples": examples, "type_grammar": "ReaSCAN-Grammer"})


@pytest.fixture
def published(tmp_path):
    root = tmp_path / "ReaSCAN-v1.1"
    whole = ("train", "dev", "test")
    for suffix, splits in {"": whole, "-p2": whole, "-a1": ["test"], "-c2": ["test"]}.items():
        (root / f"ReaSCAN-compositional{suffix}").mkdir(parents=True)
        (root / f"ReaSCAN-compositional{suffix}/data-compositional-splits.txt").write_text(
            reascan_file(*splits)
        )
    return root


def zipped(folder, path):
    with zipfile.ZipFile(path, "w") as archive:
        for file in folder.rglob("*.txt"):
            archive.write(file, file.relative_to(folder.parent))
    return path


def test_reascans_folders_name_its_splits_packed_or_not(tmp_path, published, capsys):
    data = import_dataset(published, tmp_path / "out")
    assert (data.world, list(data.sizes)) == ("reascan", ["train", "dev", "test", "test_a1", "test_c2"])
    notes = capsys.readouterr().err
    assert "not read: ReaSCAN-compositional-p2" in notes and "there is no test_a2, test_a3" in notes
    assert (
        import_dataset(zipped(published, tmp_path / "a.zip"), tmp_path / "z").content_hash
        == data.content_hash
    )
    assert import_dataset(published / "ReaSCAN-compositional-c2", tmp_path / "c2").sizes == {"test_c2": 1}


def test_a_per_pattern_folder_is_refused_and_the_right_one_named(tmp_path, published):
    folder = published / "ReaSCAN-compositional-p2"
    for path in (folder, folder / "data-compositional-splits.txt", zipped(folder, tmp_path / "p2.zip")):
        with pytest.raises(
            InputError, match=r"p2 has commands of one pattern.*holds ReaSCAN-compositional and"
        ):
            import_dataset(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_fault_in_a_zip_names_its_member(tmp_path, published):
    file = published / "ReaSCAN-compositional-a1/data-compositional-splits.txt"
    file.write_text(file.read_text().replace('"column": "4"', '"column": "7"'))
    with pytest.raises(InputError, match=r"a.zip: .*-a1/data-comp.*split test, row 1: column '7'"):
        import_dataset(zipped(published, tmp_path / "a.zip"), tmp_path / "out")


def test_a_box_corner_and_an_object_in_one_cell_both_survive_encoding(tmp_path, published):
    data = import_dataset(published / "ReaSCAN-compositional", tmp_path / "out")
    [row], processor = data.rows("train"), learn_processor(data, 4)
    assert [(each["shape"], each["column"]) for each in row["state"][1:]] == [
        ("circle", 3),
        ("box", 3),
        ("box", 4),
    ]
    assert len({tuple(entity) for entity in processor.encode_query(row).entities.tolist()}) == 4
    counts = check_dataset(data.folder)["splits"]["train"]
    assert counts["actions_agree"] == counts["referent_agrees"] == 1


@pytest.mark.parametrize(
    ("fields", "original"),
    [
        ({"meaning": "walk,to,a,red,circle"}, "walk to a red circle"),
        ({"verb_in_command": "walk", "referred_target": " red circle", "manner": ""}, "walk to a red circle"),
        ({}, None),
    ],
)
def test_a_paraphrased_file_keeps_its_rules_if_it_says_what_it_paraphrases(tmp_path, fields, original):
    row = example("go,find,the,red,circle", "walk", (0, 0), ("red", "circle", 1, 0, 1)) | fields
    (tmp_path / "dataset-paraphrased.txt").write_text(json.dumps({"examples": {"test": [row]}}))
    data = import_dataset(tmp_path, tmp_path / "out")
    [row] = data.rows("test_a")
    assert (row["instruction"], row["original_instruction"]) == ("go find the red circle", original)
    assert (data.name, data.world) == ("nl-gscan", original and "gscan")
    assert check_dataset(data.folder)["problems"] == []
