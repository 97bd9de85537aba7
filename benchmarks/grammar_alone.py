"""The induced grammar's first answer, with no solver and no vote, on SCAN, COGS and GeoQuery.

python benchmarks/grammar_alone.py                 # every task, with three seeds
python benchmarks/grammar_alone.py scan-length 12  # some tasks and seeds
"""

import sys
import time
from collections import defaultdict
from statistics import fmean

from experiments import PUBLISHED, RUNS, SCAN, STRUCTURAL, _chosen, _imported, scan_files
from measure import record

from demogen.datasets_scripts.storage import open_dataset
from demogen.train.workshop import Workshop
from modeling_demogen.parts import Query
from modeling_demogen.propose_grammar import GrammarPart

SOURCES = {
    **{f"scan-{name}": scan_files(name) for name in SCAN},
    "cogs": [PUBLISHED / "cogs", "--columns", "instruction,actions,case"],
    **{f"geoquery-{name}": [PUBLISHED / "geoquery" / name] for name in ("tmcd-anon", "length-anon")},
}
EXAMPLES = {"test": 500, "gen": 2100}


def main() -> None:
    for task, seed in _chosen(sys.argv[1:], SOURCES):
        data, part, start = open_dataset(_imported(task, *SOURCES[task])), GrammarPart(), time.process_time()
        workshop = Workshop(data, None, RUNS, seed)
        part.fit(workshop)
        part.finish(workshop)
        fitted, split, outcomes = time.process_time(), "gen" if task == "cogs" else "test", defaultdict(list)
        rows = list(data.rows(split, EXAMPLES[split], seed))
        for row in rows:
            [votes] = part.compose([Query({"instruction": row["instruction"]})], [], [])
            group = split if "case" not in row else row["case"] if row["case"] in STRUCTURAL else "lexical"
            outcomes[group].append(bool(votes) and votes[0].actions == row["actions"])
        figures = {
            "seed": seed,
            "held_out_accuracy": part.held_out_accuracy,
            "grammars": len(part.committee.grammars),
            "fit_cpu_seconds": round(fitted - start, 1),
            "query_ms": round(1000 * (time.process_time() - fitted) / len(rows), 1),
            "splits": {
                name: {"exact_match": fmean(found), "examples": len(found)}
                for name, found in outcomes.items()
            },
        }
        record(f"grammar-alone/{task}/seed-{seed}", figures)


if __name__ == "__main__":
    main()
