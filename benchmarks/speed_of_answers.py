"""Time scoring and predicting, without start-up. speed.py runs this under each version of the library.

python benchmarks/speed_of_answers.py BUNDLE DATA OUT.json
"""

import inspect
import io
import json
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from itertools import chain, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from demogen import cli
from demogen.commands.predict import predict
from demogen.datasets_scripts.storage import open_dataset
from modeling_demogen import DemoGenModel

BATCHED, SINGLE = 2048, 40  # queries like training's
HAS_FIELDS = "fields" in inspect.signature(predict).parameters


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*arguments: object) -> float:
    with redirect_stdout(io.StringIO()):
        return round(seconds(lambda: cli.main(list(map(str, arguments)))), 1)


def main(model: str, source: str, out: str) -> None:
    data, bundle = open_dataset(source), DemoGenModel.from_pretrained(model)
    rows = chain(*(data.rows(split, columns=["instruction", "state"]) for split in ("test_a", "train")))
    queries = list(islice(rows, BATCHED))
    bundle.predict(queries[:8])  # a warm-up
    single = median(seconds(lambda query=query: bundle.predict(query)) for query in queries[:SINGLE])
    new = list(data.rows("test_h", SINGLE, columns=["instruction", "state"]))
    unfamiliar = median(seconds(lambda query=query: bundle.predict(query)) for query in new)
    with TemporaryDirectory() as folder:
        (path := Path(folder, "queries.jsonl")).write_text("".join(json.dumps(one) + "\n" for one in queries))
        batched = command("predict", model, "--input", path)
        # Release 0.2 always makes every field.
        brief = command("predict", model, "--input", path, "--fields", "actions") if HAS_FIELDS else batched
    tests = [split for split in data.sizes if split.startswith("test")]
    figures = {
        "one_query_ms": round(1000 * single),
        "unfamiliar_query_ms": round(1000 * unfamiliar),
        "batched_ms": round(1000 * batched / len(queries), 2),
        "actions_only_ms": round(1000 * brief / len(queries), 2),
        "scoring_seconds": command("evaluate", model, "--data", source, "--splits", *tests),
    }
    Path(out).write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
