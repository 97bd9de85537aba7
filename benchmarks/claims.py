"""The paper's claims, each tested by one change to the last stage of a finished `paper-small` run.

python benchmarks/claims.py no-permuter [--seed N] [--steps N]

All share that run's data, bootstrap and generator, and are scored on its samples of Splits A and H.
As in the paper, the in-context model sees the query's state.
The `warm-` claims compare generating with retrieving. The others start cold, with the paper's supports.
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from experiments_of_paper import CLAIMS, WARM_CLAIMS
from measure import PRECISION, ROOT, record

from demogen.datasets_scripts.storage import (
    MANIFEST,
    StoredDataset,
    finish_dataset,
    open_dataset,
    write_shard,
)
from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.datasets_scripts.strategies import Resources
from demogen.datasets_scripts.strategies.leaks import keeping_order, with_target_first
from demogen.datasets_scripts.strategies.support_sets import write_support_set
from demogen.recipe.plans import settings_so_far
from demogen.train.bootstrap import train_bootstrap
from demogen.train.icl import train_icl
from demogen.train.loop import Stage
from demogen.train.settings import Runtime
from modeling_demogen import BootstrapModel, DemoGenProcessor, GeneratorModel
from modeling_demogen.compose_in_context import compose, fit_context
from modeling_demogen.episodes import END

RUN = ROOT / "runs" / "paper-small"
WORK = ROOT / "runs" / "claims"
SCORED = ("test_a", "test_h")
STRATEGIES = {"no-ranking": "demogen-unfiltered", "warm-covr": "covr", "warm-gandr": "gandr"}
FINE_TUNING = {"steps": 1500, "learning_rate": 0.001, "review_steps": 0, "examples": 72_000}
PAPERS_SUPPORTS = {
    "count": 16,
    "samples": 256,
    "deletion_rate": 0.2,
    "single_edits": False,
    "min_probability": 0,
}
COLD = {"short_share": 0.6}
WARM = {"warm_steps": 1500, "steps": 1500, "examples": 12_288, "plain_share": 0.5, "short_share": 0}
WARM |= {"learning_rate": 0.002, "weight_decay": 0.01}
WARM_SUPPORTS = {"count": 8}  # each retrieved one brings its state, which makes the context long
RUNTIME = Runtime(mixed_precision=PRECISION)


def support_sets(strategy: str, resources: Resources, queries: int, scored: int) -> list[StoredDataset]:
    """One for training, and one with the queries to score."""
    name, limits = f"{strategy}-{resources.settings.count}", {"train": queries, "dev": 512}
    return [
        write_support_set(strategy, resources, limits, WORK / f"{name}-{queries}"),
        write_support_set(strategy, resources, dict.fromkeys(SCORED, scored), WORK / f"{name}-tests"),
    ]


def without_gold(supports: StoredDataset, out: Path) -> StoredDataset:
    """The gold filter, with no lower-ranked support in place of one that it drops."""
    if not (out / MANIFEST).exists():
        for split in supports.sizes:
            for index, table in enumerate(supports.tables(split)):
                rows = table.select(["actions", "supports"]).to_pylist()
                kept = [[one for one in row["supports"] if one["actions"] != row["actions"]] for row in rows]
                place = table.column_names.index("supports")
                field = table.field(place)
                write_shard(out, split, index, table.set_column(place, field, pa.array(kept, field.type)))
        about = supports.about | {"leaks": ["gold filter"]}
        finish_dataset(out, name=supports.name, world=supports.world, about=about, splits=[*supports.sizes])
    return open_dataset(out)


def exact_match(
    model: Any, tests: StoredDataset, split: str, processor: DemoGenProcessor
) -> dict[str, float]:
    has_supports = not isinstance(model, BootstrapModel)
    episodes = sample_episodes(tests, split, None, 0, processor.encode, ["supports"] * has_supports)
    queries = [replace(episode, target=None) for episode in episodes]
    answers = compose(
        model, [fit_context(query, model.config) if has_supports else query for query in queries], None
    )
    correct = sum(
        processor.decode_actions(answer.tokens) == processor.decode_actions(episode.target)
        and answer.tokens[-1] == END
        for answer, episode in zip(answers, episodes, strict=True)
    )
    return {"exact_match": correct / len(episodes), "correct": correct, "examples": len(episodes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("claim", choices=CLAIMS + WARM_CLAIMS)
    parser.add_argument("--seed", type=int, help="of the last stage; the default is the run's")
    parser.add_argument("--steps", type=int, help="of the in-context model; the default is the run's")
    parser.add_argument("--queries", type=int, help="to train it on; the default is the run's")
    options = parser.parse_args()
    torch.set_num_threads(1)
    claim, settings, data = options.claim, settings_so_far(RUN), open_dataset(RUN / "data")
    seed = settings.seed if options.seed is None else options.seed
    is_warm = claim.startswith("warm-")
    with_state = replace(settings.icl.model, hide_state=False)
    icl = replace(settings.icl, model=with_state, **(WARM if is_warm else COLD))
    icl = replace(icl, steps=options.steps or icl.steps, examples=options.queries or icl.examples)
    asked = WARM_SUPPORTS if is_warm else PAPERS_SUPPORTS
    processor, bootstrap = (
        kind.from_pretrained(RUN / "bootstrap") for kind in (DemoGenProcessor, BootstrapModel)
    )
    generator = GeneratorModel.from_pretrained(RUN / "generator")
    resources = Resources(
        data,
        processor,
        generator,
        bootstrap,
        replace(settings.supports, **asked),
        settings.seed,
        settings.retrieval,
        WORK / f"index-{claim}",
    )
    supports, tests = support_sets(STRATEGIES.get(claim, "demogen"), resources, icl.examples, settings.limit)
    if claim == "no-permuter":
        icl = replace(icl, permute_actions=False)
    elif claim in ("warm-covr", "warm-gandr"):
        icl = replace(icl, model=replace(icl.model, support_states=True))
    elif claim == "gold-filter":
        supports, tests = (
            without_gold(one, WORK / f"gold-filter-{one.folder.name}") for one in (supports, tests)
        )
    elif claim == "target-first":  # which only the in-context model can see: the other two ignore the order
        supports, tests, processor = (
            with_target_first(supports),
            with_target_first(tests),
            keeping_order(processor),
        )

    training = replace(settings.bootstrap, **FINE_TUNING) if claim == "ft" else icl
    name = f"{claim}-{training.steps}-seed-{seed}"
    (folder := WORK / name).mkdir(parents=True, exist_ok=True)
    stage = Stage(claim, folder, seed, RUNTIME)
    if claim == "ft":
        stage = replace(stage, initialize=lambda new: new.load_state_dict(bootstrap.state_dict()))
        model, curve = train_bootstrap(data, processor, training, stage, supports)
    else:
        model, curve = train_icl(supports, processor, icl, stage, False, bootstrap)
    figures = {"claim": claim, "seed": seed}
    figures["leaks"] = [claim.replace("-", " ")] * (claim in ("gold-filter", "target-first"))
    figures["splits"] = {split: exact_match(model, tests, split, processor) for split in SCORED}
    figures |= {"settings": asdict(training), "dev_curve": [point for point in curve if "dev_loss" in point]}
    record(f"claims/{name}", figures)


if __name__ == "__main__":
    main()
