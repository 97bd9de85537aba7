"""The models of the shared suite. One more line in `MODELS` gives a new architecture all of its tests."""

import pytest

from modeling_demogen.candidates import closed
from modeling_demogen.episodes import END, Episode, collate
from tests.helpers import MOTIONS

PAPER = {"architecture": "paper", "linear_bias": True, "activation": "relu"}
MODELS = {
    "generator": ("generator", {}),
    "fast": ("bootstrap", {"motions": MOTIONS}),
    "fast, fixed frame": ("bootstrap", {}),
    "fast, no lexicon": ("bootstrap", {"motions": MOTIONS, "lexicon": False}),
    "reader": ("bootstrap", {"architecture": "reader", "motions": MOTIONS}),
    "paper": ("bootstrap", PAPER | {"pre_norm": False}),
    **{
        name: ("bootstrap", {"architecture": name})
        for name in ("vilbert", "roformer", "universal", "perceiver")
    },
    "fast icl": ("icl", {}),
    "fast icl, no counting": ("icl", {"counting": False}),
    "fast icl, manners": ("icl", {"edits": "manner"}),
    "fast icl, states": ("icl", {"support_states": True, "sees_query": True}),
    "composer": ("icl", {"architecture": "composer"}),
    "paper icl": ("icl", PAPER),
    "paper icl, states": ("icl", PAPER | {"support_states": True}),
    "paper icl, small": ("icl", PAPER | {"factored_runs": True, "positions": "parts"}),
    "paper icl, hidden state": ("icl", PAPER | {"positions": "parts", "hide_state": True}),
}
# For slow tests: the first model of each architecture, without its variants.
_FIRSTS = {(kind, own.get("architecture")): name for name, (kind, own) in reversed(MODELS.items())}
once_for_each_architecture = pytest.mark.parametrize("named", sorted(_FIRSTS.values()), indirect=True)


def make_episodes(kind, data, processor):
    rows = list(data.rows("train", limit=16, seed=1))
    episodes = []
    for count, row in zip([3, 0, 1, 5, 2], rows, strict=False):
        # Odd supports come from other states.
        supports = [
            other if i % 2 else other | {"state": None} for i, other in enumerate(rows[8 : 8 + count])
        ]
        episode = processor.encode(row | {"supports": supports if kind == "icl" else None})
        if kind == "generator":
            episode = Episode(closed(episode.words[:count]), episode.entities, closed(episode.words))
        episodes.append(episode)
    return episodes


def inputs(episodes):
    return {name: tensor for name, tensor in collate(episodes).items() if name != "labels"}


def until_end(tokens):
    tokens = list(map(int, tokens))
    return tokens[: tokens.index(END) + 1] if END in tokens else tokens
