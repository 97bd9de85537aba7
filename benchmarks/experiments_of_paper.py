"""The paper's system, baselines, strategies and analyses, and our ablations. experiments.py runs them."""

from measure import PRECISION, ROOT, measure, record
from recorded_runs import (
    FRESH_SEEDS,
    RUNS,
    SEED,
    SEEDS,
    benchmark_data,
    commit_bundle,
    names_and_seeds,
    printed,
    record_run,
    run_and_record,
    script,
)

PAPER = RUNS / "paper-small"
VETO = RUNS / "veto" / f"seed-{SEED}"
STRATEGIES = ["demogen", "demogen-unfiltered", "heuristic", "random", "other-states", "covr", "gandr"]
ABLATIONS = ["no-draft", "no-counting", "no-reader", "no-lexicon", "no-moving-frame"]
COMPARED_SPLITS = ["test_a", "test_b", "test_d", "test_h"]
COMPARED = {
    **{name: ["--strategy", name] for name in STRATEGIES},
    **{name: ["--system", name] for name in ABLATIONS},
}
BASELINES = ["vilbert", "roformer", "universal", "perceiver"]
WITHOUT_DEPARTURE = {  # `paper-small`, and its flags less one departure from the paper
    "fallback": ["--supports.fallback-below", 0],
    "hidden-state": ["--supports.fallback-below", 0, "--icl.model.no-hide-state"],
    "attention-noise": ["--bootstrap.model.attention-noise", 0],
}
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
SHORT = ["--icl.steps", 400, "--icl.examples", 2048, "--limit", 400, "--no-teach"]


def veto(arguments: list[str]) -> None:
    """The veto recipe on gSCAN. The arguments are the seeds."""
    for seed in map(int, arguments or range(SEED, SEED + 5)):
        seeds = ["--seed", seed, "--data-seed", seed, "--limit", 2000 if seed == SEED else 1000]
        run_and_record(f"veto/seed-{seed}", "--system", "veto", *seeds)


def compare(arguments: list[str]) -> None:
    """Strategies and ablations on one short budget. The arguments are names and seeds."""
    from held_out import only_splits

    runs = RUNS / "compared"
    data = only_splits(benchmark_data("gscan"), COMPARED_SPLITS, RUNS / "data" / "compared")
    chosen = [argument for argument in arguments if argument.isdigit()] or [SEED, SEED + 1, SEED + 2]
    for name in [argument for argument in arguments if not argument.isdigit()] or COMPARED:
        earlier = [run for run in runs.glob("*/") if run.name != name]
        reused = ["--data", data, *(["--reuse", *earlier] if earlier else [])]
        shared = ["--seeds", *chosen, "--support-seed", SEED]
        measure("run", *reused, *shared, *SHORT, "--recipe", "veto", *COMPARED[name], "--out", runs / name)
        for seed in chosen:
            record_run(f"compared/{name}/seed-{seed}")


def ablations(arguments: list[str]) -> None:
    """The default recipe less one prior. A stage that the prior does not touch is shared."""
    from held_out import only_splits

    data = only_splits(benchmark_data("gscan"), COMPARED_SPLITS, RUNS / "data" / "compared")
    for name, seed in names_and_seeds(arguments, WITHOUT_PRIOR, FRESH_SEEDS[:1]):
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
        run_and_record(f"ablations/{name}/seed-{seed}", *options)


def paper_small(arguments: list[str]) -> None:
    """The paper's own system. The first seed's bundle becomes checkpoints/gscan-paper.

    Each seed trains every stage, where the paper's seeds share their supports. claims.py builds on the first.
    """
    for seed in map(int, arguments or SEEDS):
        options = ["--preset", "paper-small", "--mixed-precision", PRECISION]
        if seed == SEED:
            run_and_record("paper-small", *options)
            commit_bundle(PAPER, ROOT / "checkpoints" / "gscan-paper")
        else:
            run_and_record(f"paper-small-seeds/seed-{seed}", *options, "--seed", seed)


def departures(arguments: list[str]) -> None:
    """`paper-small` less one departure. A stage that it does not touch is shared with that seed's run."""
    for name, seed in names_and_seeds(arguments, WITHOUT_DEPARTURE, [SEED + 1]):
        whole = PAPER if seed == SEED else RUNS / "paper-small-seeds" / f"seed-{seed}"
        options = ["--preset", "paper-small", "--mixed-precision", PRECISION, "--seed", seed]
        shared = ["--reuse", whole] if whole.exists() else []
        run_and_record(f"departures/{name}/seed-{seed}", *options, *shared, *WITHOUT_DEPARTURE[name])


def baselines(arguments: list[str]) -> None:
    """The paper's other architectures, at the size and on the schedule of `paper-small`'s bootstrap."""
    for name, seed in names_and_seeds(arguments, BASELINES, [SEED]):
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
        run_and_record(
            f"baselines/{name}/seed-{seed}", *options, "--data", benchmark_data("gscan"), "--seed", seed
        )


def claims(arguments: list[str]) -> None:
    """Each of the paper's claims, at a shorter budget than `paper-small`'s."""
    for claim in CLAIMS:
        script("claims.py", claim, "--steps", 3000)
    for claim in WARM_CLAIMS:
        script("claims.py", claim)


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
        found = printed("analyze", name, *options[name])
        record(f"analyses/{name}", {key: found[key] for key in ("options", "splits", "note")})
