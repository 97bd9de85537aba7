"""Time and memory of indexing all of gSCAN's `train`, and of retrieving from it, for CovR and GandR.

python benchmarks/retrieval.py DATA  # DATA is from `demogen data build gscan`; writes results/retrieval.json

Each method runs in a process of its own, on one thread. GandR's drafts are the gold actions here, so that
its figures are retrieval's alone and need no trained bootstrap.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from measure import read, record

QUERIES_IN_SPLIT = 200
COUNT = 16


@contextmanager
def timed(figures: dict[str, Any], name: str, queries: int = 0) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    seconds = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    figures[name] = {f"{clock}_seconds": round(spent, 1) for clock, spent in seconds.items()}
    if queries:
        figures[name] |= {f"per_{clock}_second": round(queries / spent) for clock, spent in seconds.items()}


def measure(method: Any, source: str) -> dict[str, Any]:
    # Imported here, after `main` has set the number of threads.
    from demogen.datasets_scripts.storage import open_dataset
    from demogen.datasets_scripts.storage.vocabulary import learn_processor
    from demogen.datasets_scripts.strategies.examples import read_examples
    from modeling_demogen.configuration_demogen import RetrievalSettings
    from modeling_demogen.retrieval import Retriever

    data, settings = open_dataset(source), RetrievalSettings()
    processor = learn_processor(data, 16)
    rows = [row for split in data.sizes for row in data.rows(split, QUERIES_IN_SPLIT)]
    drafts = [row["actions"] for row in rows]
    figures: dict[str, Any] = {"examples": data.sizes["train"], "queries": len(rows), "supports": COUNT}
    with timed(figures, "index"):  # with loading the sentence model, and up to the first answer
        retriever = Retriever.build(method, read_examples(data), processor, settings)
        retriever(rows[:1], drafts[:1], COUNT)
    unseen = {row["instruction"] for row in rows} - set(retriever.space.examples.instructions)
    figures["unseen_instructions"] = len(unseen)
    for name in ("first_pass", "second_pass"):  # only the first embeds the instructions that train lacks
        with timed(figures, name, len(rows)):
            found = retriever(rows, drafts, COUNT)
    figures["mean_supports"] = round(sum(map(len, found)) / len(found), 1)
    with tempfile.TemporaryDirectory() as folder:
        retriever.save(Path(folder))
        del retriever
        figures["disk_megabytes"] = round(sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6)
        with timed(figures, "load"):
            Retriever.load(Path(folder).joinpath, processor)(rows[:1], drafts[:1], COUNT)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return figures | {"peak_megabytes": round(peak / 1e6), "settings": asdict(settings)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    source = parser.parse_args().data
    os.environ["OMP_NUM_THREADS"] = "1"
    result: dict[str, Any] = {"data": read(Path(source, "demogen.json"))["about"]}
    for method in ("covr", "gandr"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            result[method] = pool.submit(measure, method, source).result()
        result[method]["load_average"] = round(os.getloadavg()[0], 1)
    record("retrieval", result)


if __name__ == "__main__":
    main()
