"""Training the reader without the decoder, on episodes whose target is their referent's row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from demogen.datasets_scripts.runtime.processes import say
from demogen.train.loop import CHECKPOINT, Objective, Stage, train
from demogen.train.settings import BootstrapTraining
from modeling_demogen import BootstrapModel
from modeling_demogen.episodes import Episode, batches, collate
from modeling_demogen.frame import without_agent
from modeling_demogen.layers import MASKED

READ_AT_ONCE = 256
ENOUGH = 0.997  # of dev's referents
# A new reader's schedule, beside the bootstrap's.
STEPS_SHARE, RATE_FACTOR, WEIGHT_DECAY = 0.6, 1.5, 0.1


def restart_reader(
    model: BootstrapModel,
    examples: Sequence[Episode],
    dev: Sequence[Episode],
    settings: BootstrapTraining,
    stage: Stage,
) -> None:
    """Train new readers until one solves `dev`, and keep the best.

    A reader can settle early on the wrong word for a relation, and further training does not free it.
    """
    reader, scored = model.reader_encoder.reader, with_referents(model, dev)
    best = score(reader, scored)["dev_referents"]
    if best >= ENOUGH:
        return
    steps = max(1, round(STEPS_SHARE * settings.steps))
    again = replace(
        settings, steps=steps, learning_rate=RATE_FACTOR * settings.learning_rate, weight_decay=WEIGHT_DECAY
    )
    usual = with_referents(model, examples[: steps * settings.batch_size])
    for attempt in range(1, settings.reader_restarts + 1):
        say(f"{stage.name}: the reader finds {best:.3f} of dev's referents; training a new one")
        own = replace(stage, seed=stage.seed + attempt, checkpoint=f"reader-{attempt}-{CHECKPOINT}")
        torch.manual_seed(own.seed)
        new = BootstrapModel(model.config).reader_encoder.reader
        if (found := train_reader(new, [usual], scored, again, own)) > best:
            best = found
            reader.load_state_dict(new.state_dict())
        if best >= ENOUGH:
            return


def train_reader(
    reader: Any,
    pools: Sequence[Sequence[Episode]],
    dev: Sequence[Episode],
    settings: BootstrapTraining,
    stage: Stage,
) -> float:
    """Each pool gives an equal share of each batch. Returns the final score on `dev`."""

    def make_batch(step: int, random: np.random.Generator) -> list[Episode]:
        share = -(-settings.batch_size // len(pools))
        return [pool[i] for pool in pools for i in random.integers(len(pool), size=share)]

    curve = train(reader, make_batch, dev, settings, replace(stage, initialize=None), Objective(_loss, score))
    return curve[-1]["dev_referents"]


def _logits(reader: Any, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    return reader(batch["input_ids"], without_agent(batch["entities"]))


def with_referents(model: BootstrapModel, examples: Sequence[Episode]) -> list[Episode]:
    """In place of its actions, each gets its referent's row."""
    rows = referent_rows(model, examples)
    return [replace(example, target=np.array([row])) for example, row in zip(examples, rows, strict=True)]


@torch.no_grad()
def referent_rows(model: BootstrapModel, examples: Sequence[Episode]) -> list[int]:
    """Without the agent: the reader's best entity of those on which the actions end."""
    encoder, rows = model.reader_encoder, []
    for batch in batches(examples, READ_AT_ONCE, model.device):
        reached = encoder.reached(batch["labels"], batch["entities"][:, 0], without_agent(batch["entities"]))
        rows += (_logits(encoder.reader, batch) + MASKED / 2 * ~reached).argmax(1).tolist()
    return rows


def _loss(reader: Any, episodes: Sequence[Episode], device: torch.device) -> torch.Tensor:
    batch = collate(episodes, device)
    entities = without_agent(batch["entities"])
    is_referent = functional.one_hot(batch["labels"][:, 0], entities.shape[1]).bool()
    return reader(batch["input_ids"], entities, is_referent)[1].mean()


@torch.no_grad()
def score(reader: Any, episodes: Sequence[Episode]) -> dict[str, float]:
    scored = batches(episodes, READ_AT_ONCE, next(reader.parameters()).device)
    right = sum(int((_logits(reader, batch).argmax(1) == batch["labels"][:, 0]).sum()) for batch in scored)
    return {"dev_referents": right / len(episodes)}
