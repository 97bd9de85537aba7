"""The paper's baselines and the ablations, each a change to one part of the recipe in force."""

from typing import Any

ARCHITECTURE = "bootstrap.model.architecture"
_PLAIN: dict[str, Any] = {"solver": "bootstrap", "method": "bootstrap", "max_run": 1, ARCHITECTURE: "paper"}
_FIGURE_2: dict[str, Any] = {
    "icl.model.architecture": "paper",
    "icl.copy_share": 0.0,
    "icl.thin_share": 0.0,
    "supports.draft": False,
}

SYSTEMS: dict[str, dict[str, Any]] = {
    "demogen": {},
    "veto": {},  # the recipe of that name
    # No in-context learning.
    "bootstrap": {"method": "bootstrap"},
    "tf": _PLAIN,
    "ft": _PLAIN | {"method": "augmented"},
    "vilbert": _PLAIN
    | {
        ARCHITECTURE: "vilbert",
        "bootstrap.model.activation": "gelu",
        "bootstrap.model.feed_forward_factor": 2,
    },
    "roformer": _PLAIN | {ARCHITECTURE: "roformer", "bootstrap.model.layer_dropout": 0.1},
    "universal": _PLAIN | {ARCHITECTURE: "universal"},
    "perceiver": _PLAIN | {ARCHITECTURE: "perceiver"},
    # The paper's in-context model, and what its permuter renames.
    "dg-permute-actions": _FIGURE_2,
    "dg-permute-words": _FIGURE_2 | {"icl.permute_words": True},
    "dg-np": _FIGURE_2 | {"icl.permute_actions": False},
    # One prior less. The lexicon and the moving frame can go only with the reader, which is built on them.
    "no-reader": {ARCHITECTURE: "fast"},
    "no-lexicon": {ARCHITECTURE: "fast", "bootstrap.model.lexicon": False},
    "no-moving-frame": {ARCHITECTURE: "fast", "bootstrap.model.moving_frame": False},
    "no-draft": {"supports.draft": False},
    "no-veto": {"supports.veto": False},
    "no-copying": {"icl.copy_share": 0.0},
    "no-counting": {"icl.model.counting": False},
    # One more.
    "reader": {ARCHITECTURE: "reader"},
    "sees-query": {"icl.model.sees_query": True},
}
