"""The default recipe on language that people wrote, and on examples/assistant.

python benchmarks/real_language.py                       # every task, with three seeds
python benchmarks/real_language.py standard-anon top 11  # some tasks and seeds
python benchmarks/real_language.py standard --label t5-small -- --pretrained google-t5/t5-small

Flags after `--` go to `demogen run`, and `--label` keeps their results apart.
"""

import argparse
import gzip
import sys
from pathlib import Path

from measure import ROOT, measure_command, read, record
from recorded_runs import PUBLISHED, RUNS, SEEDS, imported, printed, run_and_record

GEOQUERY = ["standard-anon", "standard", "template-anon", "tmcd-anon", "length-anon"]
TASKS = [*GEOQUERY, "top", "assistant"]
NEW_WORD = "new_word"


def data_of(task: str, seed: int) -> Path:
    if task in GEOQUERY:
        return imported(f"geoquery-{task}", PUBLISHED / "geoquery" / task)
    if task == "top":
        return imported(task, with_new_words_marked(PUBLISHED / task, RUNS / "data" / "top-files"))
    files = RUNS / "data" / f"{task}-files-{seed}"
    measure_command(sys.executable, ROOT / "examples" / task / "make_data.py", files, "--seed", seed)
    return imported(f"{task}-{seed}", files)


def with_new_words_marked(source: Path, out: Path) -> Path:
    """Add a column, which no model reads: whether the instruction has a word that `train` lacks."""
    out.mkdir(parents=True, exist_ok=True)
    known: set[str] = set()
    for split in ("train", "dev", "test"):
        head, *rows = gzip.decompress((source / f"{split}.tsv.gz").read_bytes()).decode().splitlines()
        words = [row.partition("\t")[0].lower().split() for row in rows]
        known = known or set().union(*words)
        marks = ["no" if known.issuperset(found) else "yes" for found in words]
        lines = map("{}\t{}\n".format, [head, *rows], [NEW_WORD, *marks])
        (out / f"{split}.tsv").write_text("".join(lines), encoding="utf-8")
    return out


def run(task: str, seed: int, label: str, flags: list[str]) -> None:
    name, data = f"real-language/{label}/{task}/seed-{seed}", data_of(task, seed)
    run_and_record(name, "--data", data, "--seed", seed, *flags)
    if task == "top":  # from the predictions that the run kept
        examples = read(RUNS / name / "results.json")["splits"]["test"]["examples"]
        same = ["--limit", examples, "--seed", seed, "--out", RUNS / name / "predictions"]
        parted = printed("evaluate", RUNS / name, "--data", data, *same, "--splits", "test", "--by", NEW_WORD)
        record(f"real-language/{label}/{task}/by-new-word-{seed}", parted)


def main() -> None:
    ours = sys.argv[1 : [*sys.argv, "--"].index("--")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("chosen", nargs="*", help=f"seeds, and tasks from {', '.join(TASKS)}")
    parser.add_argument("--label", default="default", help="the folder under results/real-language")
    options, flags = parser.parse_args(ours), sys.argv[len(ours) + 2 :]
    seeds = [int(word) for word in options.chosen if word.isdigit()]
    tasks = [word for word in options.chosen if not word.isdigit()]
    if unknown := set(tasks) - set(TASKS):
        parser.error(f"there is no task called {min(unknown)!r}")
    if flags and options.label == "default":
        parser.error("give a --label with flags for `demogen run`")
    for task in tasks or TASKS:
        for seed in seeds or SEEDS:
            run(task, seed, options.label, flags)


if __name__ == "__main__":
    main()
