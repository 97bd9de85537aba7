"""Infer what each action symbol does: the motions under which most episodes reach an entity."""

from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from modeling_demogen.configuration_demogen import BootstrapConfig
from modeling_demogen.episodes import END, FIRST_ID, PAD, START, Episode, collate, describe_runs
from modeling_demogen.frame import MOTIONS, end_of

EPISODES = 300
RESTARTS = 30
MOST_SYMBOLS = 24  # only the commonest symbols are tried as motions
PLAIN_SYMBOLS = 6  # of them, among which every choice of a step and two turns is tried
ENOUGH_EXPLAINED = 0.9
MOST_HEADING_VALUES = 8
LEAST_GAIN = 0.03  # in episodes explained, for an attribute to count as the heading

_NAMES = list(MOTIONS)
_STEPS = [_NAMES.index(name) for name in ("forward", "right", "back", "left")]
_PLAIN = [_NAMES.index(name) for name in ("forward", "turn left", "turn right")]


class Geometry(NamedTuple):
    motions: list[str]
    start_heading: int
    explained: float  # share of episodes that reach an entity
    heading_column: int | None = None
    headings: list[int] | None = None  # for each index of that column
    faces_referent: bool = False  # an episode ends in front of its entity, and not on it

    @property
    def is_sound(self) -> bool:
        return self.explained >= ENOUGH_EXPLAINED and any(
            _NAMES.index(name) in _STEPS for name in self.motions
        )


def infer_geometry(episodes: Sequence[Episode], config: BootstrapConfig, seed: int) -> Geometry:
    """Episodes end facing their entity if that explains them, and otherwise on it.

    Taking each closing action for one more step would lead onto the entity too, so facing is tried first.
    """
    facing = _with_heading(episodes, config, seed, faces=True)
    if facing.is_sound and facing.explained + LEAST_GAIN > 1:
        return facing
    onto = _with_heading(episodes, config, seed, faces=False)
    return facing if facing.is_sound and facing.explained + LEAST_GAIN > onto.explained else onto


def _with_heading(episodes: Sequence[Episode], config: BootstrapConfig, seed: int, faces: bool) -> Geometry:
    """One first heading for all episodes, unless an attribute of the agent explains clearly more."""
    best = _search(episodes, config, seed, None, faces)
    for column in config.columns("named") + config.columns("number"):
        values = {episode.entities[0, column] for episode in episodes if len(episode.entities)}
        if best.explained + LEAST_GAIN <= 1 and 1 < len(values) <= MOST_HEADING_VALUES:
            found = _search(episodes, config, seed, column, faces)
            best = found if found.explained >= best.explained + LEAST_GAIN else best
    return best


def _search(
    episodes: Sequence[Episode], config: BootstrapConfig, seed: int, column: int | None, faces: bool
) -> Geometry:
    """Hill-climb from some guesses. A guess is each symbol's motion, with the heading in place of PAD.

    With a `column`, each of the agent's values there takes whichever heading is best for it.
    """
    random = np.random.default_rng(seed)
    batch = collate([episodes[i] for i in random.permutation(len(episodes))[:EPISODES]])
    runs = describe_runs(batch["labels"].clamp(min=PAD), config.max_run)
    cells = batch["entities"][..., config.columns("row") + config.columns("column")]
    offsets, placed = cells[:, 1:] - cells[:, :1], (cells[:, 1:] > 0).all(-1)
    table = torch.tensor(list(MOTIONS.values()))

    def arrivals(guesses: np.ndarray) -> Tensor:
        """(guesses, episodes, 4): whether an episode reaches an entity, after 0 to 3 more first turns."""
        tried = torch.from_numpy(guesses)
        rows, columns = end_of(table[tried][:, runs.symbol], runs.length, tried[:, PAD, None, None], faces)
        ends = [(rows, columns), (columns, -rows), (-rows, -columns), (-columns, rows)]
        arrives = [(down == offsets[..., 0]) & (across == offsets[..., 1]) & placed for down, across in ends]
        return torch.stack(arrives, -1).any(-2).double()

    def by_value(guesses: np.ndarray, column: int) -> Tensor:
        """(guesses, indices of the column, 4): how many episodes arrive."""
        has_value = functional.one_hot(batch["entities"][:, 0, column], config.attribute_sizes[column] + 1)
        return has_value.double().T @ arrivals(guesses)

    def explained(guesses: np.ndarray) -> np.ndarray:
        if column is None:
            return arrivals(guesses)[..., 0].mean(-1).numpy()
        return by_value(guesses, column).amax(-1).sum(-1).numpy() / len(cells)

    def price(guesses: np.ndarray) -> np.ndarray:
        return 1e-6 * (guesses[:, FIRST_ID:] > 0).sum(1)  # ties go to fewer motions

    def merit(guesses: np.ndarray) -> np.ndarray:
        return explained(guesses) - price(guesses)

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

    if faces:
        # Random guesses would often settle on walking sideways and turning at the end.
        tops = _plain_guesses(symbols, len(uses))
        if column is None:  # the best guess for each first heading
            tops = tops[(arrivals(tops).mean(1).numpy() - price(tops)[:, None]).argmax(0)]
            tops[:, PAD] = range(4)
        best = climb(tops[merit(tops).argmax()])
    else:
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
    motions, share = [_NAMES[i] for i in best[FIRST_ID:]], float(explained(best[None])[0])
    geometry = Geometry(motions, int(best[PAD]), share, faces_referent=faces)
    if column is None:
        return geometry
    headings = (by_value(best[None], column)[0].argmax(-1) + geometry.start_heading) % 4
    return geometry._replace(heading_column=column, headings=headings.tolist())


def _plain_guesses(symbols: Sequence[int], size: int) -> np.ndarray:
    """Each way for the commonest symbols to be one step and two turns. A special token stands for none."""
    places = [*symbols[:PLAIN_SYMBOLS], START, END, PAD][: PLAIN_SYMBOLS + 1]
    chosen = np.array([*permutations(places, len(_PLAIN))])
    guesses = np.zeros((len(chosen), size), dtype=np.int64)
    np.put_along_axis(guesses, chosen, np.array(_PLAIN), 1)
    guesses[:, PAD] = 0
    return guesses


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
