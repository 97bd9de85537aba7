import json
import multiprocessing
import os
import select
import sys
import time

import psutil
import pytest

from demogen.datasets_scripts.runtime import workers
from demogen.datasets_scripts.runtime.workers import CORES, mapping, meanwhile, usable_cores
from demogen.datasets_scripts.strategies import support_sets
from demogen.evaluation import scoring
from modeling_demogen import DemoGenError, InputError
from tests.commands.test_predict import lines
from tests.helpers import BRIEF, TRAINED_BUNDLE, demogen

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")


@pytest.fixture
def on_cores(monkeypatch):
    monkeypatch.setattr(workers.os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(workers.torch.accelerator, "is_available", lambda: False)
    monkeypatch.setattr(workers.torch, "get_num_threads", lambda: 1)
    return lambda count: monkeypatch.setenv(CORES, str(count))


def test_results_come_in_order_from_other_processes():
    with mapping(lambda number: (number, os.getpid()), range(20), 2) as results:
        numbers, makers = zip(*results, strict=True)
    assert numbers == tuple(range(20))
    assert os.getpid() not in makers


@pytest.mark.parametrize("cores", [1, 2])
def test_the_results_before_a_bad_item_come_before_its_error(cores):
    def items():
        yield from range(7)
        raise InputError("row 8")

    found = []
    with pytest.raises(InputError, match=r"^row 8$"), mapping(abs, items(), cores) as results:
        found.extend(results)
    assert found == list(range(7))


def test_a_workers_error_and_its_death_are_reported():
    def refuse():
        raise InputError("a cause")

    with pytest.raises(InputError, match=r"^a cause$"), meanwhile(refuse) as result:
        result()
    with pytest.raises(DemoGenError, match=f"{CORES}=1"), meanwhile(lambda: os._exit(9)) as result:
        result()


def test_an_error_in_the_parent_stops_its_worker():
    before = set(psutil.Process().children())
    with pytest.raises(KeyError), meanwhile(lambda: time.sleep(600)):
        raise KeyError
    assert set(psutil.Process().children()) <= before


def test_a_worker_ends_with_its_killed_parent():
    reading, writing = os.pipe()

    def wait_for_a_worker():
        with meanwhile(lambda: os.write(writing, b"started") and time.sleep(600)) as result:
            result()

    parent = multiprocessing.get_context("fork").Process(target=wait_for_a_worker)
    parent.start()
    os.close(writing)
    assert os.read(reading, 7) == b"started"
    parent.kill()
    parent.join()
    # The pipe closes only when the worker has gone too.
    assert select.select([reading], [], [], 60)[0] and os.read(reading, 1) == b""
    os.close(reading)


def test_the_number_of_cores_is_checked_and_limited(on_cores):
    on_cores(64)
    assert usable_cores() == 2
    on_cores("all")
    with pytest.raises(InputError, match=f"{CORES} is 'all'"):
        usable_cores()


def test_a_run_writes_the_same_on_one_core_and_two(on_cores, small_gscan, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(support_sets, "QUERIES_IN_SHARD", 10)
    monkeypatch.setattr(scoring, "QUERIES_AT_ONCE", 3)
    written = []
    for cores in (1, 2):
        on_cores(cores)
        out = tmp_path / str(cores)
        status, _, messages = demogen(capsys, "run", *BRIEF, "--data", small_gscan.folder, "--out", out)
        assert status == 0, messages
        results = json.loads((out / "results.json").read_text())
        assert results["machine"]["cores"] == cores
        kinds = ("*/model.safetensors", "supports/data/*.parquet", "predictions/*.jsonl")
        files = {path.relative_to(out): path.read_bytes() for kind in kinds for path in out.glob(kind)}
        written.append((files, results["splits"], results["seconds"].keys()))
    assert written[0] == written[1]


def test_predict_prints_the_same_on_one_core_and_two(on_cores, small_gscan, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("demogen.commands.predict.QUERIES_AT_ONCE", 2)
    rows = [*small_gscan.rows("test_h", 5, columns=["instruction", "state"]), {"instruction": "xyzzy"}]
    (tmp_path / "queries.jsonl").write_text(lines(rows))
    printed = []
    for cores in (1, 2):
        on_cores(cores)
        printed.append(demogen(capsys, "predict", TRAINED_BUNDLE, "--input", tmp_path / "queries.jsonl"))
    status, answers, message = printed[1]
    assert printed[0] == printed[1]
    assert status == 1
    assert [json.loads(line)["actions"] is None for line in answers.splitlines()] == [False] * 5 + [True]
    assert "xyzzy" in message
