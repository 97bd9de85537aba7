"""The runs behind docs/results.md. Each writes to results/, works in runs/, and resumes if it is repeated.

python benchmarks/experiments.py headline
python benchmarks/experiments.py scan add-jump 12  # arguments narrow it to some names and seeds
python benchmarks/experiments.py all  # every one in turn, and then the tables
"""

import argparse
import gzip
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from itertools import product
from pathlib import Path

from measure import PRECISION, ROOT, measure, measure_command, read, record

RUNS = ROOT / "runs"
MAIN = RUNS / "cpu"
BUNDLE = ROOT / "checkpoints" / "gscan"
PUBLISHED = ROOT.parent / "shared" / "reference"
SEED = 11  # the cpu preset's, for its data too
SEEDS = (SEED, SEED + 1, SEED + 2)
FRESH_SEEDS = (45, 46, 47)  # of grids, whose earlier seeds were looked at while the recipe was designed
PAPER = RUNS / "paper-small"
VETO = RUNS / "veto" / f"seed-{SEED}"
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
STRATEGIES = ["demogen", "demogen-unfiltered", "heuristic", "random", "other-states", "covr", "gandr"]
ABLATIONS = ["no-draft", "no-counting", "no-reader", "no-lexicon", "no-moving-frame"]
COMPARED_SPLITS = ["test_a", "test_b", "test_d", "test_h"]
COMPARED = {
    **{name: ["--strategy", name] for name in STRATEGIES},
    **{name: ["--system", name] for name in ABLATIONS},
}
BASELINES = ["vilbert", "roformer", "universal", "perceiver"]
WITHOUT_PRIOR = {  # the default recipe, and its flags less one prior
    "nothing": [],
    "rewrites": ["--icl.no-rewrites"],
    "counting": ["--system", "no-counting"],
    "made-up-squares": ["--icl.made-up-share", 0, "--icl.no-head-start"],
    "wrapping-phrases": ["--proposer", "demogen", "goals", "--composer", "squares", "goals"],
    "short-sight": ["--bootstrap.far-share", 0],
    "runs": ["--max-run", 1],
    "reader": ["--system", "no-reader"],
}
CLAIMS = ["demogen", "no-permuter", "no-ranking", "ft", "gold-filter", "target-first"]
WARM_CLAIMS = ["warm-demogen", "warm-covr", "warm-gandr"]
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
SHORT = ["--icl.steps", 400, "--icl.examples", 2048, "--limit", 400, "--no-teach"]


def headline(arguments: list[str]) -> None:
    """`make run`. Its bundle becomes checkpoints/gscan, and several other runs build on it."""
    is_whole = not MAIN.exists()
    measure_command("make", "-C", ROOT, "install")
    cost = measure_command("make", "-C", ROOT, "run")
    record("gscan", ({"cost": cost} if is_whole else {}) | read(MAIN / "results.json"))
    _commit_bundle(MAIN, BUNDLE)


def seeds(arguments: list[str]) -> None:
    """The whole recipe again, each time with new data. The arguments are the seeds."""
    for seed in arguments or FRESH_SEEDS:
        _run(f"seeds/seed-{seed}", "--seed", seed, "--data-seed", seed, "--limit", 1000)


def tenfold(arguments: list[str]) -> None:
    """`make run` on ten times as much gSCAN, for its memory."""
    _run("tenfold", "--data-fraction", 10, "--limit", 500)


def reference(arguments: list[str]) -> None:
    """checkpoints/gscan on a file from the original generator, whose path is the argument."""
    with tempfile.TemporaryDirectory() as folder:
        measure("data", "import", arguments[0], "--out", folder)
        record("gscan-reference", _printed("evaluate", BUNDLE, "--data", folder))


def held_out(arguments: list[str]) -> None:
    """The recipe without one more pair of a verb and an adverb in train, and scored on that pair."""
    from held_out import hold_out

    for name, seed in _chosen(arguments, COMBINATIONS):
        data = hold_out(_benchmark("gscan"), *name.split("-"), RUNS / "data" / name)
        _run(f"held-out/{name}/seed-{seed}", "--data", data, "--seed", seed, "--limit", 300)


def grids(arguments: list[str]) -> None:
    """The rover of examples/, with new data for each seed, and gSCAN's length split."""
    from held_out import hold_out_long

    for name, seed in _chosen(arguments, ["rover", "length"], FRESH_SEEDS):
        if name == "length":
            data = hold_out_long(_benchmark("gscan"), RUNS / "data" / name)
        else:
            files = RUNS / "data" / f"{name}-files-{seed}"
            measure_command(sys.executable, ROOT / "examples" / name / "make_data.py", files, "--seed", seed)
            data = _imported(f"{name}-{seed}", files)
        _run(f"grids/{name}/seed-{seed}", "--data", data, "--seed", seed, "--limit", 500)


def steps(arguments: list[str]) -> None:
    """The rooms of examples/, with new data for each seed, and two splits of PCFG SET."""
    for name, seed in _chosen(arguments, ["rooms", "systematicity", "productivity"]):
        if name == "rooms":
            files = RUNS / "data" / f"{name}-files-{seed}"
            measure_command(sys.executable, ROOT / "examples" / name / "make_data.py", files, "--seed", seed)
            data = _imported(f"{name}-{seed}", files)
        else:
            data = _imported(f"pcfg-{name}", PUBLISHED / "pcfg" / name)
        _run(f"steps/{name}/seed-{seed}", "--data", data, "--seed", seed, "--limit", 500)


def scan(arguments: list[str]) -> None:
    """Six splits of SCAN, from the published files."""
    for name, seed in _chosen(arguments, SCAN):
        data = _imported(f"scan-{name}", *scan_files(name))
        _run(f"scan/{name}/seed-{seed}", "--data", data, "--seed", seed, "--limit", 300)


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
    data = _imported("scan-renamed", *(folder / name for name in texts))
    for _, seed in _chosen(arguments, ["renamed"]):
        _run(f"scan/renamed/seed-{seed}", "--data", data, "--seed", seed, "--limit", 300)


def cogs(arguments: list[str]) -> None:
    """COGS, from the published files, with `gen` broken down by case."""
    data = _imported("cogs", PUBLISHED / "cogs", "--columns", "instruction,actions,case")
    for _, seed in _chosen(arguments, ["cogs"]):
        name = f"cogs/seed-{seed}"
        _run(name, "--data", data, "--seed", seed, "--limit", 4000)
        kept = ["--limit", 4000, "--seed", seed, "--out", RUNS / name / "predictions", "--by", "case"]
        record(f"cogs/by-case-{seed}", _printed("evaluate", RUNS / name, "--data", data, *kept))


def own_tasks(arguments: list[str]) -> None:
    """The three small tasks of own_tasks.py."""
    for name, seed in _chosen(arguments, OWN_TASKS):
        files = RUNS / "data" / f"own-files-{seed}"
        measure_command(sys.executable, Path(__file__).with_name("own_tasks.py"), files, "--seed", seed)
        _run(
            f"own-tasks/{name}/seed-{seed}",
            "--data",
            _imported(f"{name}-{seed}", files / name),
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
    for name, seed in _chosen(arguments, BENCHMARKS, FRESH_SEEDS):
        preset = "cpu" if name == "gsrr" else "cpu-long"
        options = ["--preset", preset, "--data", _benchmark(name), "--seed", seed, "--limit", 500]
        _run(f"benchmarks/{name}/seed-{seed}", *options)


def pictures(arguments: list[str]) -> None:
    """The default preset on a fifth of NL-gSCAN's pictures, and its refusals."""
    states, data = RUNS / "data" / "fifth", RUNS / "data" / "fifth-images"
    measure("data", "build", "nl-gscan", "--seed", FRESH_SEEDS[0], "--fraction", 0.2, "--out", states)
    measure("data", "render", states, "--out", data)
    _run("pictures", "--data", data, "--seed", FRESH_SEEDS[0], "--limit", 400)
    _script("doubts.py", RUNS / "pictures")


def veto(arguments: list[str]) -> None:
    """The veto recipe on gSCAN. The arguments are the seeds."""
    for seed in map(int, arguments or range(SEED, SEED + 5)):
        seeds = ["--seed", seed, "--data-seed", seed, "--limit", 2000 if seed == SEED else 1000]
        _run(f"veto/seed-{seed}", "--system", "veto", *seeds)


def compare(arguments: list[str]) -> None:
    """Strategies and ablations on one short budget. The arguments are names and seeds."""
    from held_out import only_splits

    runs = RUNS / "compared"
    data = only_splits(_benchmark("gscan"), COMPARED_SPLITS, RUNS / "data" / "compared")
    chosen = [argument for argument in arguments if argument.isdigit()] or [SEED, SEED + 1, SEED + 2]
    for name in [argument for argument in arguments if not argument.isdigit()] or COMPARED:
        earlier = [run for run in runs.glob("*/") if run.name != name]
        reused = ["--data", data, *(["--reuse", *earlier] if earlier else [])]
        shared = ["--seeds", *chosen, "--support-seed", SEED]
        measure("run", *reused, *shared, *SHORT, "--recipe", "veto", *COMPARED[name], "--out", runs / name)
        for seed in chosen:
            _record_run(f"compared/{name}/seed-{seed}")


def ablations(arguments: list[str]) -> None:
    """The default recipe less one prior. A stage that the prior does not touch is shared."""
    from held_out import only_splits

    data = only_splits(_benchmark("gscan"), COMPARED_SPLITS, RUNS / "data" / "compared")
    for name, seed in _chosen(arguments, WITHOUT_PRIOR, FRESH_SEEDS[:1]):
        whole = RUNS / "ablations" / "nothing" / f"seed-{seed}"
        shared = ["--reuse", whole] if name != "nothing" and whole.exists() else []
        options = [
            "--data",
            data,
            *shared,
            "--seed",
            seed,
            "--limit",
            500,
            "--no-teach",
            *WITHOUT_PRIOR[name],
        ]
        _run(f"ablations/{name}/seed-{seed}", *options)


def paper_small(arguments: list[str]) -> None:
    """The paper's own system. The first seed's bundle becomes checkpoints/gscan-paper.

    Each seed trains every stage, where the paper's seeds share their supports. claims.py builds on the first.
    """
    for seed in map(int, arguments or SEEDS):
        options = ["--preset", "paper-small", "--mixed-precision", PRECISION]
        if seed == SEED:
            _run("paper-small", *options)
            _commit_bundle(PAPER, BUNDLE.with_name("gscan-paper"))
        else:
            _run(f"paper-small-seeds/seed-{seed}", *options, "--seed", seed)


def baselines(arguments: list[str]) -> None:
    """The paper's other architectures, at the size and on the schedule of `paper-small`'s bootstrap."""
    for name, seed in _chosen(arguments, BASELINES, [SEED]):
        options = [
            "--preset",
            "paper-small",
            "--mixed-precision",
            PRECISION,
            "--system",
            name,
            "--limit",
            400,
        ]
        _run(f"baselines/{name}/seed-{seed}", *options, "--data", _benchmark("gscan"), "--seed", seed)


def claims(arguments: list[str]) -> None:
    """Each of the paper's claims, at a shorter budget than `paper-small`'s."""
    for claim in CLAIMS:
        _script("claims.py", claim, "--steps", 3000)
    for claim in WARM_CLAIMS:
        _script("claims.py", claim)


def analyses(arguments: list[str]) -> None:
    """The paper's analyses of the veto recipe's first run and its data."""
    on_h = ["--splits", "test_h", "--limit", 500]
    options = {
        "coverage": [VETO, *on_h],
        "validity": [VETO, "--limit", 500],
        "removal": [VETO, *on_h],
        "count": [VETO, *on_h],
        "relevance": [VETO, *on_h],
        "patterns": [VETO / "data", "--limit", 5000],
    }
    for name in arguments or options:
        found = _printed("analyze", name, *options[name])
        record(f"analyses/{name}", {key: found[key] for key in ("options", "splits", "note")})


def kitchen(arguments: list[str]) -> None:
    """The worked example of docs/own-data.md. The arguments are the seeds."""
    files = RUNS / "data" / "kitchen-files"
    measure_command(sys.executable, ROOT / "examples" / "kitchen" / "make_data.py", files, "--seed", SEED)
    columns = ["--instruction-column", "request", "--state-column", "counter", "--actions-column", "steps"]
    for _, seed in _chosen(arguments, ["kitchen"]):
        _run(
            f"kitchen/seed-{seed}",
            "--data",
            _imported("kitchen", files, *columns),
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
        _script(*command.split())


def _script(name: str, *arguments: object) -> None:
    measure_command(sys.executable, Path(__file__).with_name(name), *arguments)


def _chosen(
    arguments: list[str], names: Iterable[str], usual: Iterable[int] = SEEDS
) -> list[tuple[str, int]]:
    """Each name with each seed. Arguments of either kind replace the usual ones."""
    seeds = [int(argument) for argument in arguments if argument.isdigit()] or usual
    return list(product([argument for argument in arguments if not argument.isdigit()] or names, seeds))


def scan_files(name: str) -> list[Path]:
    return [PUBLISHED / "scan" / f"tasks_{split}_{SCAN[name]}.txt.gz" for split in ("train", "test")]


def _imported(name: str, *arguments: object) -> Path:
    folder = RUNS / "data" / name
    if not (folder / "demogen.json").exists():
        measure("data", "import", *arguments, "--out", folder)
    return folder


def _benchmark(name: str) -> Path:
    folder, plain = RUNS / "data" / name, name.removesuffix("-images")
    if not (folder / "demogen.json").exists():
        if name == plain:
            measure("data", "build", name, "--seed", SEED, "--out", folder)
        else:
            measure("data", "render", _benchmark(plain), "--out", folder)
    return folder


def _run(name: str, *options: object) -> None:
    is_whole = not (RUNS / name).exists()  # a resumed run's cost would be too low
    cost = measure("run", *options, "--out", RUNS / name)
    _record_run(name, **({"cost": cost} if is_whole else {}))


def _commit_bundle(run: Path, checkpoint: Path) -> None:
    shutil.rmtree(checkpoint, ignore_errors=True)
    code_and_stamp = shutil.ignore_patterns("*.py", "CODE_NOTICE.txt", "started_with.json")
    shutil.copytree(run / "model", checkpoint, ignore=code_and_stamp)


def _record_run(name: str, **more: object) -> None:
    results = read(RUNS / name / "results.json")
    del results["learning_curves"]  # half of the file; the headline run keeps its own
    record(name, more | results)


def _printed(*arguments: object) -> dict[str, object]:
    command = [sys.executable, "-m", "demogen", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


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
