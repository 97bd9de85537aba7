"""Train the solver that copies, and choose its size and schedule from the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from demogen.datasets_scripts.runtime.processes import processes, say
from demogen.datasets_scripts.storage import StoredDataset
from demogen.train.batches import BatchOrder
from demogen.train.loop import DEV_EXAMPLES, Curve, Objective, train
from demogen.train.settings import BootstrapTraining
from demogen.train.trial import is_solved
from demogen.train.workshop import FEW_ROWS, Workshop, is_solved_by
from modeling_demogen.form import Form
from modeling_demogen.modeling_copying import CopyingConfig, CopyingModel
from modeling_demogen.pieces import Pieces
from modeling_demogen.processing_copying import (
    Vocabulary,
    check_readable,
    collate,
    count_words,
    folded,
    words_in,
)
from modeling_demogen.records import Record, located
from modeling_demogen.solver_copying import CopyingSolver
from modeling_demogen.symbols import Symbols

NEARLY_SOLVED = 0.9  # on `dev`, from which another short round may be enough
STAND_IN_STEPS = 150  # and one more for each word
MANY_ROWS, MANY_WORDS = 10_000, 500  # from which a wider network pays
MOST_TAUGHT = 1000  # pairs from each teacher, and no more than there are real rows
FINISH_SHARE = 0.3  # of the updates
MOST_NEW_SHARE = 0.35  # of `finish`'s examples
HIDE_ANY, HIDE_COPIED, HIDE_RARE = 0.02, 0.1, 0.5
MOST_CELLS = 1 << 22  # of one batch's input words times its steps. Longer examples make smaller batches.

Item = TypeVar("Item")


def sized_for(data: StoredDataset) -> dict[str, Any]:
    """The more often each row is seen, the stronger the dropout. `dev` may later cut the updates short."""
    rows = data.sizes["train"]
    sample = data.rows("train", FEW_ROWS, columns=["instruction"])
    is_wide = rows >= MANY_ROWS and len(count_words(list(sample))) >= MANY_WORDS
    steps, batch_size = round(500 * (rows / 600) ** 0.45), 48 if is_wide else 32
    dropout = round(float(np.clip(math.log2(steps * batch_size / rows / 3) / 10, 0.05, 0.3)), 2)
    settings = {
        "steps": steps,
        "trial_share": 0.25,
        "batch_size": batch_size,
        "examples": None,
        "optimizer": "muon",
        "learning_rate": 0.01 if is_wide else 0.016,
        "warmup_steps": 20,
        "weight_decay": dropout / 2,
        "voters": 3 if rows < FEW_ROWS else 1 if rows >= MANY_ROWS else 2,
        "model.hidden_size": 96 if is_wide else 64,
        "model.num_attention_heads": 4,
        "model.encoder_layers": 2 if is_wide else 1,
        "model.decoder_layers": 2,
        "model.dropout": dropout,
    }
    return {f"bootstrap.{name}": value for name, value in settings.items()}


@dataclass
class Example:
    """A row, which is encoded when a batch first needs it. A short training never reads most of them."""

    row: Record
    solver: CopyingSolver
    counts: dict[str, int]

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The network's inputs. Rare words and copied words are the likeliest to be shown as new."""
        source = self.solver.vocabulary.read(self.row, self.solver.symbols)
        pieces = self.solver.pieces.divide(self.row["actions"], source.instruction)
        labels = np.array(source.labels(pieces, self.solver.symbols))
        counts = np.array([self.counts.get(folded(word), 0) for word in source.words])
        only_copied = labels[labels >= len(self.solver.symbols.listed)]
        is_copied = (source.arrays["copy_ids"][..., None] == only_copied).any((1, 2))
        hiding = HIDE_ANY + HIDE_COPIED * is_copied + HIDE_RARE / np.maximum(counts, 1)
        hiding *= source.arrays["copy_ids"][:, 0] >= 0
        return source.arrays | {"labels": labels, "hiding": hiding.astype(np.float32)}

    @property
    def target_length(self) -> int:
        return len(self.arrays["labels"])


def fit(solver: CopyingSolver, workshop: Workshop) -> None:
    """In rounds, each with its own schedule, until `dev` is solved. If it never is, more networks vote."""
    settings: BootstrapTraining = workshop.settings.bootstrap
    _learn_vocabularies(solver, workshop)
    lessons = _Lessons(solver, workshop)
    solver.networks, solver.updates = nn.ModuleList([_new_network(solver, workshop, 1)]), 0
    short = round(settings.trial_share * settings.steps)
    is_stand_in = short and is_solved_by(workshop.teachers())
    if is_stand_in:
        short, solver.beams = min(short, STAND_IN_STEPS + len(solver.vocabulary.words)), 1
    may_stop = is_stand_in or (short and is_solved(1.0, len(lessons.dev)))
    while left := settings.steps - solver.updates:
        done, steps = solver.updates, short if may_stop and left > 1.5 * short else left
        curve = lessons.teach(solver.networks[0], f"from-{done}", replace(settings, steps=steps), done)
        workshop.curve += [point | {"step": done + point["step"]} for point in curve]
        solver.updates, score = done + steps, curve[-1]["dev_exact_match"]
        if is_stand_in or is_solved(score, len(lessons.dev)):
            reason = "a teacher answers the held-out rows" if is_stand_in else f"dev is at {score:.3f}"
            say(f"bootstrap: {solver.updates} updates are enough, since {reason}")
            return
        may_stop = score >= NEARLY_SOLVED
    for number in range(2, settings.voters + 1):
        solver.networks.append(_new_network(solver, workshop, number))
        lessons.teach(solver.networks[-1], f"voter-{number}", settings, number)


def finish(solver: CopyingSolver, workshop: Workshop) -> None:
    """Go on briefly, with the rows that were held out repeated until they are as well known as the others."""
    settings: BootstrapTraining = workshop.settings.bootstrap
    new = [*workshop.trial.hard, *workshop.spare]
    if not new:
        return
    lessons = _Lessons(solver, workshop)
    epochs = solver.updates * settings.batch_size / len(lessons.examples)
    repeats = math.ceil(epochs)
    steps = math.ceil(min(FINISH_SHARE * solver.updates, 4 * repeats * len(new) / settings.batch_size))
    room = steps * settings.batch_size
    lessons.mix_in(new, min(repeats * len(new), round(MOST_NEW_SHARE * room)), room)
    brief = replace(settings, steps=steps, learning_rate=settings.learning_rate * min(0.5, steps / 400))
    for number, network in enumerate(solver.networks, 1):
        lessons.teach(network, f"finish-{number}", brief, -number)


class _Lessons:
    """The rows that were not held out, the teachers' pairs, and a sample of `dev` to score on."""

    def __init__(self, solver: CopyingSolver, workshop: Workshop) -> None:
        self.workshop = workshop
        self.example = partial(Example, solver=solver, counts=count_words(workshop.train))
        rows = _some(workshop.trial.rest, workshop.settings.bootstrap.examples, workshop.seed)
        wanted = min(len(rows), MOST_TAUGHT)
        for teacher in workshop.teachers():
            rows += teacher.sample(wanted, workshop.seed)
        self.examples = list(map(self.example, rows))
        self.dev = list(map(self.example, _some(workshop.dev, DEV_EXAMPLES, workshop.seed)))

    def mix_in(self, rows: Sequence[Record], count: int, total: int) -> None:
        """Make `total` examples, of which `count` are `rows`."""
        new, old = list(map(self.example, rows)), _some(self.examples, None, self.workshop.seed + 1)
        self.examples = [*islice(cycle(new), count), *islice(cycle(old), total - count)]

    def teach(self, network: nn.Module, name: str, settings: BootstrapTraining, turn: int) -> Curve:
        """Each `turn` has its own order of examples."""
        seed = _seed(self.workshop, turn)
        examples = _some(self.examples, settings.steps * settings.batch_size, seed)
        order = BatchOrder([example.target_length for example in examples], settings, seed)
        passes = processes().num_processes * self.workshop.runtime.gradient_accumulation

        def make_batch(step: int, random: np.random.Generator) -> Any:
            batch = [examples[number] for number in random.permutation(order[step])]
            return batch[: passes * _fitting(batch)]

        stage = replace(self.workshop.stage(name), name="bootstrap", seed=seed)
        return train(network, make_batch, self.dev, settings, stage, Objective(_loss, _score))


def _learn_vocabularies(solver: CopyingSolver, workshop: Workshop) -> None:
    """From real rows alone, since a teacher's pairs would make a rare word look common."""
    rows, separator, start = workshop.train, workshop.data.separator, workshop.start
    for number, row in enumerate(rows, 1):
        with located(f"train, row {number}"):
            check_readable(row)
    solver.needs_state = all(row.get("state") for row in rows)
    solver.pieces = Pieces.learn(rows, separator)
    solver.form = Form.learn(separator.join(row["actions"]) for row in rows)
    solver.vocabulary = Vocabulary.learn(rows)
    if start is not None:
        solver.pieces.symbols |= start.pieces.symbols
        solver.vocabulary = solver.vocabulary.after(start.vocabulary)
    answers = [(solver.pieces.divide(row["actions"], row["instruction"]), words_in(row)) for row in rows]
    solver.symbols = Symbols.learn(answers)
    if start is not None:
        solver.symbols = solver.symbols.after(start.symbols)
    longest = max(
        len(list(solver.symbols.tokens(pieces, solver.symbols.copies_of(words)))) for pieces, words in answers
    )
    solver.limit = workshop.settings.bootstrap.max_output_tokens or 4 * longest + 16


def _new_network(solver: CopyingSolver, workshop: Workshop, turn: int) -> CopyingModel:
    """One that goes on from an earlier solver has that one's sizes, and its weights wherever it has any."""
    sizes = settings = workshop.settings.bootstrap.model
    earlier = workshop.start and workshop.start.networks[(turn - 1) % len(workshop.start.networks)]
    if earlier:
        sizes = earlier.config
    torch.manual_seed(_seed(workshop, turn))
    config = CopyingConfig(
        num_words=len(solver.vocabulary.words),
        num_symbols=len(solver.symbols.listed),
        num_spellings=len(solver.symbols.spellings),
        num_attributes=len(solver.vocabulary.attributes),
        hidden_size=sizes.hidden_size,
        num_attention_heads=sizes.num_attention_heads,
        encoder_layers=sizes.encoder_layers,
        decoder_layers=sizes.decoder_layers,
        feed_forward_factor=sizes.feed_forward_factor,
        dropout=settings.dropout,
    )
    network = CopyingModel(config)
    weights = network.state_dict()
    for name, weight in earlier.state_dict().items() if earlier else ():
        weights[name][tuple(map(slice, weight.shape))] = weight
    return network


def _seed(workshop: Workshop, turn: int) -> int:
    return int(np.random.default_rng([workshop.seed, turn % 2**16]).integers(2**31))


def _some(items: Sequence[Item], most: int | None, seed: int) -> list[Item]:
    return [items[number] for number in np.random.default_rng(seed).permutation(len(items))[:most]]


def _fitting(examples: Sequence[Example]) -> int:
    """How many examples like these one pass has room for."""
    words = max(len(example.arrays["input_ids"]) for example in examples)
    steps = max(example.target_length for example in examples)
    return max(1, MOST_CELLS // ((words + 256) * (steps + 32)))


def _loss(network: nn.Module, examples: Sequence[Example], device: torch.device) -> torch.Tensor:
    return network(**collate([example.arrays for example in examples], device)).loss


@torch.no_grad()
def _score(network: CopyingModel, examples: Sequence[Example]) -> dict[str, float]:
    """An answer counts as right if each of its tokens has over half of the probability."""
    network.eval()
    loss, right, waiting = 0.0, 0, sorted(examples, key=lambda example: example.target_length)
    while waiting:
        size = min(64, _fitting(waiting[:64]))
        batch, waiting = waiting[:size], waiting[size:]
        found = network(**collate([example.arrays for example in batch], network.device)).log_probabilities
        loss -= found.sum().item()
        right += int((found > math.log(0.5)).all(1).sum())
    network.train()
    tokens = sum(example.target_length for example in examples)
    return {"dev_loss": loss / tokens, "dev_exact_match": right / len(examples)}
