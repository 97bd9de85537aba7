"""The runs behind docs/results.md. Each writes to results/, works in runs/, and resumes if it is repeated.

python benchmarks/experiments.py headline
python benchmarks/experiments.py scan add-jump 12  # arguments narrow it to some names and seeds
python benchmarks/experiments.py all  # every one in turn, and then the tables
"""

import argparse
import gzip
import random
import sys
import tempfile
from pathlib import Path

from experiments_of_paper import (
    ablations,
    analyses,
    baselines,
    claims,
    compare,
    departures,
    paper_small,
    veto,
)
from measure import ROOT, measure, measure_command, read, record
from recorded_runs import (
    FRESH_SEEDS,
    PUBLISHED,
    RUNS,
    SEED,
    benchmark_data,
    commit_bundle,
    imported,
    names_and_seeds,
    printed,
    run_and_record,
    script,
)

MAIN = RUNS / "cpu"
BUNDLE = ROOT / "checkpoints" / "gscan"
COMBINATIONS = ["push-hesitantly", "pull-hesitantly", "walk-spinning", "push-zigzagging", "pull-zigzagging"]
SCAN = {
    "add-jump": "addprim_jump",
    "around-right": "template_around_right",
    "add-turn-left": "addprim_turn_left",
    "opposite-right": "template_opposite_right",
    "length": "length",
    "mcd1": "mcd1",
}
STRUCTURAL = {  # of the cases of COGS
    "obj_pp_to_subj_pp": "object PP to subject PP",
    "cp_recursion": "CP recursion",
    "pp_recursion": "PP recursion",
}
OWN_TASKS = ["workshop", "lists", "drums"]
SMALL_TASK = ["--bootstrap.steps", 700, "--generator.steps", 200, "--icl.steps", 400, "--icl.examples", 400]
VOTED = {"gscan-h": ("cpu", "test_h")}
BENCHMARKS = ["nl-gscan", "gsrr", "reascan", "nl-gscan-images"]
OTHER_SCRIPTS = [
    *("real_language.py", "real_language.py --label t5-small -- --pretrained google-t5/t5-small"),
    f"prompts.py runs/real-language/default/template-anon/seed-{SEED}",
    *(
        "llm.py demogen",
        "llm.py ranked",
        "llm.py none",
        "batches.py",
        "speed.py",
        "trainer.py",
        "training_rate.py",
    ),
    *("teaching.py split-g invented held-out known-meanings primitive", "tables.py"),
]


def headline(arguments: list[str]) -> None:
    """`make run`. Its bundle becomes checkpoints/gscan, and several other runs build on it."""
    is_whole = not MAIN.exists()
    measure_command("make", "-C", ROOT, "install")
    cost = measure_command("make", "-C", ROOT, "run")
    record("gscan", ({"cost": cost} if is_whole else {}) | read(MAIN / "results.json"))
    commit_bundle(MAIN, BUNDLE)


def seeds(arguments: list[str]) -> None:
    """The whole recipe again, each time with new data. The arguments are the seeds."""
    for seed in arguments or FRESH_SEEDS:
        run_and_record(f"seeds/seed-{seed}", "--seed", seed, "--data-seed", seed, "--limit", 1000)


def tenfold(arguments: list[str]) -> None:
    """`make run` on ten times as much gSCAN, for its memory."""
    run_and_record("tenfold", "--data-fraction", 10, "--limit", 500)


def reference(arguments: list[str]) -> None:
    """checkpoints/gscan on a file from the original generator, whose path is the argument."""
    with tempfile.TemporaryDirectory() as folder:
        measure("data", "import", arguments[0], "--out", folder)
        record("gscan-reference", printed("evaluate", BUNDLE, "--data", folder))


def held_out(arguments: list[str]) -> None:
    """The recipe without one more pair of a verb and an adverb in train, and scored on that pair."""
    from held_out import hold_out

    for name, seed in names_and_seeds(arguments, COMBINATIONS):
        data = hold_out(benchmark_data("gscan"), *name.split("-"), RUNS / "data" / name)
        run_and_record(f"held-out/{name}/seed-{seed}", "--data", data, "--seed", seed, "--limit", 300)


def grids(arguments: list[str]) -> None:
    """The rover of examples/, with new data for each seed, and gSCAN's length split."""
    from held_out import hold_out_long

    for name, seed in names_and_seeds(arguments, ["rover", "length"], FRESH_SEEDS):
        if name == "length":
            data = hold_out_long(benchmark_data("gscan"), RUNS / "data" / name)
        else:
            files = RUNS / "data" / f"{name}-files-{seed}"
            measure_command(sys.executable, ROOT / "examples" / name / "make_data.py", files, "--seed", seed)
            data = imported(f"{name}-{seed}", files)
        run_and_record(f"grids/{name}/seed-{seed}", "--data", data, "--seed", seed, "--limit", 500)


def steps(arguments: list[str]) -> None:
    """The rooms of examples/, with new data for each seed, and two splits of PCFG SET."""
    for name, seed in names_and_seeds(arguments, ["rooms", "systematicity", "productivity"]):
        if name == "rooms":
            files = RUNS / "data" / f"{name}-files-{seed}"
            measure_command(sys.executable, ROOT / "examples" / name / "make_data.py", files, "--seed", seed)
            data = imported(f"{name}-{seed}", files)
        else:
            data = imported(f"pcfg-{name}", PUBLISHED / "pcfg" / name)
        run_and_record(f"steps/{name}/seed-{seed}", "--data", data, "--seed", seed, "--limit", 500)


def scan(arguments: list[str]) -> None:
    """Six splits of SCAN, from the published files."""
    for name, seed in names_and_seeds(arguments, SCAN):
        data = imported(f"scan-{name}", *scan_files(name))
        run_and_record(f"scan/{name}/seed-{seed}", "--data", data, "--seed", seed, "--limit", 300)


def renamed(arguments: list[str]) -> None:
    """SCAN's add jump, with a random new name for every word and action."""
    texts = {path.stem: gzip.decompress(path.read_bytes()).decode() for path in scan_files("add-jump")}
    old = sorted({token for text in texts.values() for token in text.split()} - {"IN:", "OUT:"})
    names = dict(
        zip(old, (f"n{number}" for number in random.Random(SEED).sample(range(1000), len(old))), strict=True)
    )
    folder = RUNS / "data" / "renamed-files"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        lines = (" ".join(names.get(token, token) for token in line.split()) for line in text.splitlines())
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    data = imported("scan-renamed", *(folder / name for name in texts))
    for _, seed in names_and_seeds(arguments, ["renamed"]):
        run_and_record(f"scan/renamed/seed-{seed}", "--data", data, "--seed", seed, "--limit", 300)


def cogs(arguments: list[str]) -> None:
    """COGS, from the published files, with `gen` broken down by case."""
    data = imported("cogs", PUBLISHED / "cogs", "--columns", "instruction,actions,case")
    for _, seed in names_and_seeds(arguments, ["cogs"]):
        name = f"cogs/seed-{seed}"
        run_and_record(name, "--data", data, "--seed", seed, "--limit", 4000)
        kept = ["--limit", 4000, "--seed", seed, "--out", RUNS / name / "predictions", "--by", "case"]
        record(f"cogs/by-case-{seed}", printed("evaluate", RUNS / name, "--data", data, *kept))


def own_tasks(arguments: list[str]) -> None:
    """The three small tasks of own_tasks.py."""
    for name, seed in names_and_seeds(arguments, OWN_TASKS):
        files = RUNS / "data" / f"own-files-{seed}"
        measure_command(sys.executable, Path(__file__).with_name("own_tasks.py"), files, "--seed", seed)
        run_and_record(
            f"own-tasks/{name}/seed-{seed}",
            "--data",
            imported(f"{name}-{seed}", files / name),
            "--seed",
            seed,
            *SMALL_TASK,
        )


def voters(arguments: list[str]) -> None:
    """Finished runs scored again with only the composer voting, and with only the rewrites."""
    from demogen.datasets_scripts.storage import open_dataset
    from demogen.evaluation.scoring import evaluate
    from demogen.loading import load_bundle

    for name in arguments or VOTED:
        folder, split = RUNS / VOTED[name][0], VOTED[name][1]
        data = open_dataset(read(folder / "settings.json")["data"] or folder / "data")
        bundle, found = load_bundle(str(folder)), {}
        weights = bundle.icl.config.vote_weights
        for part, kept in (("composer", {"composer", "draft"}), ("rewrites", weights.keys() - {"composer"})):
            bundle.icl.config.vote_weights = {voter: weights[voter] for voter in kept}
            found[part] = evaluate(bundle, data, 200, SEED, [split])["splits"][split]
        record(f"voters/{name}", {"weights": weights, **found})


def benchmarks(arguments: list[str]) -> None:
    """The paper's other benchmarks: build, train and score. GSRR has the default preset."""
    for name, seed in names_and_seeds(arguments, BENCHMARKS, FRESH_SEEDS):
        preset = "cpu" if name == "gsrr" else "cpu-long"
        options = ["--preset", preset, "--data", benchmark_data(name), "--seed", seed, "--limit", 500]
        run_and_record(f"benchmarks/{name}/seed-{seed}", *options)


def pictures(arguments: list[str]) -> None:
    """The default preset on a fifth of NL-gSCAN's pictures, and its refusals."""
    states, data = RUNS / "data" / "fifth", RUNS / "data" / "fifth-images"
    measure("data", "build", "nl-gscan", "--seed", FRESH_SEEDS[0], "--fraction", 0.2, "--out", states)
    measure("data", "render", states, "--out", data)
    run_and_record("pictures", "--data", data, "--seed", FRESH_SEEDS[0], "--limit", 400)
    script("doubts.py", RUNS / "pictures")


def kitchen(arguments: list[str]) -> None:
    """The worked example of docs/own-data.md. The arguments are the seeds."""
    files = RUNS / "data" / "kitchen-files"
    measure_command(sys.executable, ROOT / "examples" / "kitchen" / "make_data.py", files, "--seed", SEED)
    columns = ["--instruction-column", "request", "--state-column", "counter", "--actions-column", "steps"]
    for _, seed in names_and_seeds(arguments, ["kitchen"]):
        run_and_record(
            f"kitchen/seed-{seed}",
            "--data",
            imported("kitchen", files, *columns),
            "--seed",
            seed,
            *SMALL_TASK,
        )


def everything(arguments: list[str]) -> None:
    """All but `reference`; then the other scripts that feed a table, and the tables."""
    for experiment in EXPERIMENTS.values():
        if experiment not in (everything, reference):
            experiment([])
    for command in OTHER_SCRIPTS:
        script(*command.split())


def scan_files(name: str) -> list[Path]:
    return [PUBLISHED / "scan" / f"tasks_{split}_{SCAN[name]}.txt.gz" for split in ("train", "test")]


_IN_ORDER = (
    headline,
    seeds,
    tenfold,
    reference,
    held_out,
    grids,
    steps,
    scan,
    renamed,
    cogs,
    own_tasks,
    voters,
    benchmarks,
    pictures,
    veto,
    compare,
    ablations,
    paper_small,
    departures,
    baselines,
    claims,
    analyses,
    kitchen,
)
EXPERIMENTS = {run.__name__.replace("_", "-"): run for run in _IN_ORDER} | {"all": everything}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name}: {run.__doc__}" for name, run in EXPERIMENTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    EXPERIMENTS[options.experiment](options.arguments)
