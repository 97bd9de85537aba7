from copy import deepcopy
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from demogen.commands.supports import main
from demogen.datasets_scripts.storage import open_dataset
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.datasets_scripts.strategies import find_strategy, find_supports, support_sets
from demogen.datasets_scripts.strategies.leaks import keeping_order, with_target_first
from demogen.datasets_scripts.strategies.support_sets import require_made_with, write_support_set
from modeling_demogen import DemoGenModel, InputError, SupportSettings
from modeling_demogen.configuration_demogen import RetrievalSettings


def command(strategy, data, out, *flags):
    main([strategy, "--data", str(data.folder), "--out", str(out), *map(str, flags)])
    return open_dataset(out)


def test_a_split_with_no_supports_keeps_its_rows_and_the_schema(gscan, store, tmp_path, capsys):
    train = gscan.take("train", range(600))
    lonely = [row | {"state": row["state"][:1]} for row in train.to_pylist()[:3]]
    data = store(train=train, test_a=pa.Table.from_pylist(lonely, train.schema))
    written = command("heuristic", data, tmp_path, "--limit", 5)
    assert [(row["supports"], row["draft"]) for row in written.rows("test_a")] == [([], None)] * 3
    assert all(row["supports"] for row in written.rows("train"))
    first, second = (pq.read_schema(path) for path in tmp_path.glob("data/*"))
    assert first.equals(second)
    assert '"oracle": true' in (tmp_path / "README.md").read_text()
    assert "oracle" in capsys.readouterr().out


def test_an_interrupted_set_resumes_to_the_same_rows(resources, tmp_path, monkeypatch, embedded):
    monkeypatch.setattr(support_sets, "QUERIES_IN_SHARD", 4)
    whole = write_support_set("covr", resources, {"train": 10}, tmp_path / "whole")
    resources, batches = replace(resources, folder=None), []

    def interrupted_once(strategy, rows):
        batches.append(len(rows))
        if len(batches) == 2:
            raise KeyboardInterrupt
        return find_supports(strategy, rows)

    monkeypatch.setattr(support_sets, "find_supports", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        write_support_set("covr", resources, {"train": 10}, tmp_path / "resumed")
    embedded.clear()
    for _ in range(2):
        resumed = write_support_set("covr", resources, {"train": 10}, tmp_path / "resumed")
    assert resumed.content_hash == whole.content_hash
    assert batches == [4, 4, 4, 2] and not embedded
    assert not list(resumed.folder.rglob("retriever.*"))

    stored = [row["supports"] for row in resumed.rows("train")]
    assert stored == find_supports(find_strategy("covr")(resources), list(resumed.rows("train")))
    fewer = replace(resources, retrieval=RetrievalSettings(neighbours=7))
    with pytest.raises(InputError, match=r"retrieval\.neighbours = 128, not 7"):
        write_support_set("covr", fewer, {"train": 10}, resumed.folder)


def test_a_damaged_shard_is_made_again_on_resuming_and_refused_once_finished(gscan, tmp_path):
    flags = ["--splits", "dev", "--limit", 3]
    whole = command("heuristic", gscan, tmp_path, *flags)
    [shard] = tmp_path.glob("data/*")
    shard.write_bytes(shard.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged: data/dev-00000"):
        command("heuristic", gscan, tmp_path, *flags)
    (tmp_path / "demogen.json").unlink()
    assert command("heuristic", gscan, tmp_path, *flags).content_hash == whole.content_hash


def test_supports_from_other_settings_vocabulary_or_models_are_detected(resources, configured, tmp_path):
    written = write_support_set("demogen", resources, {"dev": 2}, tmp_path)
    require_made_with(written, resources, "demogen")
    retrained = {name: deepcopy(getattr(resources, name)) for name in ("generator", "bootstrap")}
    for model in retrained.values():
        next(model.parameters()).data += 1
    others = {
        "supports.count": configured(count=3),
        "vocabulary": replace(resources, processor=learn_processor(resources.data, 1)),
        "data": replace(resources, data=with_target_first(resources.data)),
        **{name: replace(resources, **{name: model}) for name, model in retrained.items()},
    }
    for name, other in others.items():
        with pytest.raises(InputError, match=f"(with|run's) {name}"):
            require_made_with(written, other, "demogen")


def test_a_set_without_drafts_serves_only_a_run_that_reads_none(configured, tmp_path):
    for draft in (False, True):
        resources = configured(draft=draft)
        modelless = replace(resources, generator=None, bootstrap=None)
        written = write_support_set("heuristic", modelless, {"dev": 2}, tmp_path / str(draft))
        if not draft:
            require_made_with(written, resources, "heuristic")
    with pytest.raises(InputError, match="run's bootstrap"):
        require_made_with(written, resources, "heuristic")


def test_a_strategy_that_cannot_start_leaves_the_folder_free(store, tmp_path):
    data = store(
        world=None, train=pa.table({"instruction": ["jump", "jump twice"], "actions": [["j"], ["j"] * 2]})
    )
    with pytest.raises(InputError, match="--model"):
        command("gandr", data, tmp_path)
    with pytest.raises(InputError, match="oracle"):
        command("random", data, tmp_path)
    written = command("covr", data, tmp_path)
    assert [row["supports"][0]["instruction"] for row in written.rows("train")] == ["jump twice", "jump"]


def test_flags_override_a_bundles_own_settings(resources, tmp_path):
    own = SupportSettings(count=2, samples=7)
    bundle = DemoGenModel.from_parts(resources.generator, resources.bootstrap, None, resources.processor, own)
    searched = replace(resources, retrieval=RetrievalSettings(neighbours=50))
    bundle.retriever = find_strategy("gandr")(searched).retriever
    bundle.save_pretrained(tmp_path / "model")
    flags = ["--model", tmp_path / "model", "--splits", "dev", "--limit", 3, "--supports.count", 3]
    written = command("gandr", resources.data, tmp_path / "out", *flags)
    assert SupportSettings(**written.about["supports"]) == replace(own, count=3)
    assert written.about["retrieval"]["neighbours"] == 50
    assert (written.about["oracle"], written.about["leaks"]) == (False, [])
    assert [(len(row["supports"]), type(row["draft"])) for row in written.rows("dev")] == [(3, list)] * 3


def test_both_leaks_are_applied_and_stamped(gscan, tmp_path):
    flags = ["--splits", "train", "--limit", 20, "--target-first", "--supports.gold-filter"]
    written = command("heuristic", gscan, tmp_path, *flags)
    assert written.about["leaks"] == ["gold filter", "target first"]
    for row in written.rows("train"):
        assert row["target"].items() <= row["state"][1].items()
        assert row["actions"] not in [support["actions"] for support in row["supports"]]


def test_target_first_only_moves_the_target(gscan, resources):
    view = with_target_first(gscan)
    assert with_target_first(view).content_hash == view.content_hash != gscan.content_hash
    plain, moved = (list(data.rows("test_a", 50)) for data in (gscan, view))
    for before, after in zip(plain, moved, strict=True):
        agent, *objects = before["state"]
        objects.sort(key=lambda thing: not before["target"].items() <= thing.items())
        assert after == before | {"state": [agent, *objects]}
    assert list(view.rows("test_a", 50, columns=["state"])) == [{"state": row["state"]} for row in moved]
    for processor, sees_it in ((resources.processor, False), (keeping_order(resources.processor), True)):
        assert processor(plain)["entities"].equal(processor(moved)["entities"]) != sees_it


def test_target_first_needs_the_target(gscan, store):
    table = gscan.take("train", range(3))
    with pytest.raises(InputError, match="`target` column"):
        with_target_first(store(train=table.drop_columns("target")))
    unmarked = pa.Table.from_pylist([row | {"target": None} for row in table.to_pylist()], table.schema)
    with pytest.raises(InputError, match="names no target"):
        list(with_target_first(store(train=unmarked)).rows("train"))
