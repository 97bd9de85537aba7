"""Infer what each action symbol does: the motions under which most episodes end on an entity."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from modeling_demogen.configuration_demogen import BootstrapConfig
from modeling_demogen.episodes import FIRST_ID, PAD, Episode, collate, describe_runs
from modeling_demogen.frame import MOTIONS, dead_reckon

EPISODES = 300
RESTARTS = 30
MOST_SYMBOLS = 24  # only the commonest symbols are tried as motions
ENOUGH_EXPLAINED = 0.9

_NAMES = list(MOTIONS)
_STEPS = [_NAMES.index(name) for name in ("forward", "right", "back", "left")]


class Geometry(NamedTuple):
    motions: list[str]
    start_heading: int
    explained: float  # share of episodes that end on an entity

    @property
    def is_sound(self) -> bool:
        return self.explained >= ENOUGH_EXPLAINED and any(
            _NAMES.index(name) in _STEPS for name in self.motions
        )


def infer_geometry(episodes: Sequence[Episode], config: BootstrapConfig, seed: int) -> Geometry:
    """Hill-climb from random guesses. A guess is each symbol's motion, with the heading in place of PAD."""
    random = np.random.default_rng(seed)
    batch = collate([episodes[i] for i in random.permutation(len(episodes))[:EPISODES]])
    runs = describe_runs(batch["labels"].clamp(min=PAD), config.max_run)
    cells = batch["entities"][..., config.columns("row") + config.columns("column")]
    offsets, placed = cells[:, 1:] - cells[:, :1], (cells[:, 1:] > 0).all(-1)
    table = torch.tensor(list(MOTIONS.values()))

    def explained(guesses: np.ndarray) -> np.ndarray:
        tried = torch.from_numpy(guesses)
        rows, columns, _ = dead_reckon(table[tried][:, runs.symbol], runs.length, tried[:, PAD, None, None])
        arrives = (rows[..., -1:] == offsets[..., 0]) & (columns[..., -1:] == offsets[..., 1]) & placed
        return arrives.any(-1).double().mean(-1).numpy()

    def merit(guesses: np.ndarray) -> np.ndarray:
        return explained(guesses) - 1e-6 * (guesses[:, FIRST_ID:] > 0).sum(1)  # ties go to fewer motions

    uses = np.bincount(runs.symbol[runs.length > 0].numpy(), minlength=FIRST_ID + config.action_symbols)
    symbols = [symbol for symbol in np.argsort(-uses, kind="stable")[:MOST_SYMBOLS] if uses[symbol]]

    def climb(guess: np.ndarray) -> np.ndarray:
        while True:
            before = guess
            for place in [*symbols, PAD]:
                neighbours = np.tile(guess, (4 if place == PAD else len(table), 1))
                neighbours[:, place] = np.arange(len(neighbours))
                merits = merit(neighbours)
                if merits.max() > merits[guess[place]]:
                    guess = neighbours[merits.argmax()]
            if guess is before:
                return guess

    peaks = []
    for restart in range(RESTARTS):
        guess = np.zeros(len(uses), dtype=np.int64)
        guess[PAD] = restart % 4
        # The first guesses move nothing, because real tables are sparse.
        guess[symbols] = random.integers(len(table), size=len(symbols)) * (restart >= 4)
        peaks.append(climb(guess))
        if restart >= 3 and explained(np.stack(peaks)).max() == 1:
            break
    best = _facing_forward(peaks[merit(np.stack(peaks)).argmax()], uses)
    return Geometry([_NAMES[i] for i in best[FIRST_ID:]], int(best[PAD]), float(explained(best[None])[0]))


def _facing_forward(guess: np.ndarray, uses: np.ndarray) -> np.ndarray:
    """Turning the agent one way and every step the other changes no path. Make the commonest step forward."""
    steps = [symbol for symbol in range(FIRST_ID, len(guess)) if guess[symbol] in _STEPS]
    if not steps:
        return guess
    turns = _STEPS.index(guess[max(steps, key=lambda symbol: uses[symbol])])
    turned = guess.copy()
    turned[PAD] = (guess[PAD] + turns) % 4
    turned[steps] = [_STEPS[_STEPS.index(guess[symbol]) - turns] for symbol in steps]
    return turned
