"""The offline bank, and what every paraphrased data set promises."""

import re

import pyarrow as pa
import pytest

from demogen.cli import main
from demogen.datasets_scripts.audit import check_dataset
from demogen.datasets_scripts.builder import write_tables
from demogen.datasets_scripts.paraphrase.bank import bank_wordings
from demogen.datasets_scripts.paraphrase.rewording import build_paraphrased, paraphrase_dataset
from demogen.datasets_scripts.paraphrase.templates import fill, plain_words, rejection, to_template
from demogen.datasets_scripts.storage import finish_dataset, open_dataset
from modeling_demogen import InputError
from tests.helpers import demogen

ADVERBS = ("", " while spinning", " while zigzagging", " hesitantly")
RELATED = {
    "gsrr": [
        "push a red small circle north east of a blue square",
        "walk to a cylinder next to a green big circle",
        "pull a square south west of a circle",
    ],
    "reascan": [
        "pull the object that is in the same shape as a big object and inside of the red box hesitantly",
        "pull the cylinder that is in the same row as a red square that is in the same column as a circle",
        "push the small red circle while spinning",
    ],
}


@pytest.fixture(scope="module")
def paraphrased(small_gscan, tmp_path_factory):
    return paraphrase_dataset(small_gscan.folder, tmp_path_factory.mktemp("nl"), seed=3)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    main(["data", "build", "nl-gscan", "--out", str(folder), "--fraction", "0.0003", "--k-shot", "3"])
    return open_dataset(folder)


def stored(folder, world, **splits):
    tables = ((split, pa.table({"instruction": rows})) for split, rows in splits.items())
    names = write_tables(folder, tables, "writing")
    return finish_dataset(folder, name=world or "own", world=world, about={}, splits=names)


def column(data, split, name="instruction"):
    return [row[name] for row in data.rows(split, columns=[name])]


def words(data, split):
    return set(" ".join(column(data, split)).split(" "))


def test_rows_keep_their_order_and_everything_but_their_wording(small_gscan, paraphrased):
    assert (paraphrased.name, paraphrased.world) == ("nl-gscan", "gscan")
    assert paraphrased.sizes == small_gscan.sizes
    for split in small_gscan.sizes:
        before, after = (pa.concat_tables(data.tables(split)) for data in (small_gscan, paraphrased))
        others = before.drop_columns("instruction")
        assert after.select(others.column_names).equals(others)
        assert after["original_instruction"].equals(before["instruction"])
        for old, new in zip(before["instruction"].to_pylist(), after["instruction"].to_pylist(), strict=True):
            assert to_template(new)[1] == to_template(old)[1]
            assert re.fullmatch(r"[a-z]+( [a-z]+)*", new)
    assert len(set(column(paraphrased, "train"))) > 3 * len(set(column(small_gscan, "train")))
    assert "model-written" in (paraphrased.folder / "README.md").read_text()


def test_a_sample_with_the_paraphrases_own_seed_has_the_unseen_templates_too(paraphrased):
    whole = column(paraphrased, "test_d", "unseen_template")
    half = [row["unseen_template"] for row in paraphrased.rows("test_d", len(whole) // 2, seed=3)]
    assert 0.3 < sum(half) / sum(whole) < 0.7


def test_it_passes_the_audit(tiny):
    assert check_dataset(tiny.folder)["problems"] == []


def test_no_split_has_a_word_that_train_lacks_however_small_train_is(paraphrased, tiny):
    for data in (paraphrased, tiny):
        assert set().union(*(words(data, split) for split in data.sizes)) == words(data, "train")


def test_flagged_rows_are_those_whose_template_train_lacks(paraphrased):
    def patterns(split):
        known = {}
        for row in paraphrased.rows(
            split, columns=["instruction", "original_instruction", "unseen_template"]
        ):
            source = to_template(row["original_instruction"])[0]
            if source not in known:
                known[source] = {each.text: each.pattern for each in bank_wordings(source)} | {source: None}
            yield known[source][to_template(row["instruction"])[0]], row["unseen_template"]

    trained = {pattern for pattern, _ in patterns("train")}
    tested = list(patterns("test_h"))
    assert all(unseen == (pattern not in trained) for pattern, unseen in tested)
    assert 0.05 < sum(unseen for _, unseen in tested) / len(tested) < 0.3
    assert not any(
        column(paraphrased, "train", "unseen_template") + column(paraphrased, "dev", "unseen_template")
    )


def test_cautiously_stays_a_word_that_one_example_teaches(paraphrased):
    assert all("cautiously" in each.split() for each in column(paraphrased, "test_g"))
    (shot,) = (row for row in paraphrased.rows("train") if re.search("cauti|care", row["instruction"]))
    assert shot["instruction"] == shot["original_instruction"]


def test_the_bank_is_varied_and_passes_the_checks_that_a_model_must():
    vocabulary = set()
    for template in (f"{verb} a {{1}}{adverb}" for verb in ("walk to", "push", "pull") for adverb in ADVERBS):
        for wording in bank_wordings(template):
            assert rejection(template, wording.text) is None and plain_words(wording.text) == wording.text
            vocabulary.update(() if wording.test_only else wording.text.split())
    assert len(vocabulary) > 859


@pytest.mark.parametrize("world", RELATED)
def test_relations_are_reworded_with_every_object_kept(world, tmp_path):
    source = stored(tmp_path / "in", world, train=RELATED[world] * 60, test=RELATED[world] * 20)
    data = paraphrase_dataset(source.folder, tmp_path / "out")
    assert data.name == f"nl-{world}" and words(data, "test") <= words(data, "train")
    assert len(set(column(data, "train"))) > 40
    for row in data.rows("train"):
        assert sorted(to_template(row["instruction"])[1]) == sorted(
            to_template(row["original_instruction"])[1]
        )


def test_joined_clauses_change_places_and_nested_ones_never_do():
    def orders(link):
        template = f"push the {{1}} that is in the same row as a {{2}} {link} in the same column as a {{3}}"
        return {"".join(re.findall("[0-9]", each.text)) for each in bank_wordings(template)}

    assert orders("and") == {"123", "132"}
    assert orders("that is") == {"123"}


def test_building_equals_the_two_steps_and_the_seed_matters(small_gscan, paraphrased, tmp_path, capsys):
    arguments = ["data", "build", "nl-gscan", "--out", tmp_path / "a", "--seed", 3, "--fraction", 0.005]
    assert demogen(capsys, *arguments)[0] == 0
    assert len(list((tmp_path / "a").rglob("demogen.json"))) == 1
    again = build_paraphrased("nl-gscan", tmp_path / "a", seed=3, fraction=0.005)
    assert again.content_hash == paraphrased.content_hash
    assert paraphrase_dataset(small_gscan.folder, tmp_path / "b", seed=4).content_hash != again.content_hash
    with pytest.raises(InputError, match="seed 4, not 5"):
        paraphrase_dataset(small_gscan.folder, tmp_path / "b", seed=5)


def test_more_shots_reach_train(tiny):
    assert sum("cautiously" in each for each in column(tiny, "train")) == 3


def test_without_train_the_test_only_templates_are_flagged(tmp_path):
    data = paraphrase_dataset(
        stored(tmp_path / "in", "gscan", test=["push a circle"] * 200).folder, tmp_path / "out"
    )
    held_out = {fill(each.text, ["circle"]) for each in bank_wordings("push a {1}") if each.test_only}
    flags = column(data, "test", "unseen_template")
    assert any(flags) and flags == [each in held_out for each in column(data, "test")]


def test_data_that_cannot_be_paraphrased_is_named(paraphrased, tmp_path):
    own = stored(tmp_path / "own", None, train=["stir the pot"])
    free = stored(tmp_path / "free", "gscan", train=["push a circle"], test=["pull a square", "shove it"])
    for source, out, message in [
        (own, tmp_path / "out", "only the benchmarks"),
        (free, tmp_path / "out", "free, split test, row 2: 'shove it' is not in gSCAN's grammar"),
        (paraphrased, tmp_path / "out", "paraphrased already"),
        (free, free.folder, "choose another --out"),
    ]:
        with pytest.raises(InputError, match=message):
            paraphrase_dataset(source.folder, out, overwrite=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("source", "paraphrase", "reason"),
    [
        ("push a red small circle", "shove the small red circle", None),
        ("push a red circle", "find the red circle and shove the object", None),
        ("push a red small circle", "shove the red circle", "lost_object"),
        ("push a red circle", "shove the red ball", "lost_object"),
        ("push a circle", "shove the red circle", "lost_object"),
        ("push a square while spinning", "push a square while spinning in a circle", "added_object"),
        ("push a {1} next to a {2}", "beside the {2} is a {1} so shove the {1}", None),
        ("push a {1} next to a {2}", "shove the {1} next to it", "lost_placeholder"),
        ("push a {1}", "shove the {1} to the {2}", "added_object"),
        ("push a {1}", "shove the big {1}", "added_object"),
        ("push a {1}", "shove the object {1}", "added_object"),
        ("push a {1}", "pull the {1}", "changed_meaning"),
        ("push a {1}", "could you tow the {1}", "changed_meaning"),
        ("walk to a {1}", "head towards the {1}", None),
        ("push a {1} hesitantly", "push the {1} with caution", "changed_meaning"),
        ("push a {1} cautiously", "push the {1} warily", "changed_meaning"),
        ("push a {1}", "shove the {1} 2 nudge the {1}", "malformed"),
        ("push a {1}", "shove the {1}" + " again" * 300, "too_long"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_paraphrase_must_keep_its_objects(source, paraphrase, reason):
    assert rejection(source, paraphrase) == reason
