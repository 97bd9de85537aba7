"""The paper's baselines and the ablations, each a few changes to whichever preset is in use."""

from functools import reduce
from typing import Any

from demogen.recipe.presets import Settings, with_reader, without_reader

_ARCHITECTURE = "bootstrap.model.architecture"
_PLAIN: dict[str, Any] = {"method": "bootstrap", "max_run": 1, _ARCHITECTURE: "paper"}
_FIGURE_2: dict[str, Any] = {
    "icl.model.architecture": "paper",
    "icl.copy_share": 0.0,
    "icl.thin_share": 0.0,
    "supports.draft": False,
}

SYSTEMS: dict[str, dict[str, Any]] = {
    "demogen": {},
    # No in-context learning.
    "bootstrap": {"method": "bootstrap"},
    "tf": _PLAIN,
    "ft": _PLAIN | {"method": "augmented"},
    "vilbert": _PLAIN
    | {
        _ARCHITECTURE: "vilbert",
        "bootstrap.model.activation": "gelu",
        "bootstrap.model.feed_forward_factor": 2,
    },
    "roformer": _PLAIN | {_ARCHITECTURE: "roformer", "bootstrap.model.layer_dropout": 0.1},
    "universal": _PLAIN | {_ARCHITECTURE: "universal"},
    "perceiver": _PLAIN | {_ARCHITECTURE: "perceiver"},
    # The paper's in-context model, and what its permuter renames.
    "dg-permute-actions": _FIGURE_2,
    "dg-permute-words": _FIGURE_2 | {"icl.permute_words": True},
    "dg-np": _FIGURE_2 | {"icl.permute_actions": False},
    # The fast recipe, less one part.
    "no-reader": {_ARCHITECTURE: "fast"},
    "no-lexicon": {_ARCHITECTURE: "fast", "bootstrap.model.lexicon": False},
    "no-moving-frame": {_ARCHITECTURE: "fast", "bootstrap.model.moving_frame": False},
    "no-draft": {"supports.draft": False},
    "no-veto": {"supports.veto": False},
    "no-copying": {"icl.copy_share": 0.0},
    "no-counting": {"icl.model.counting": False},
    # The fast recipe, and one more part.
    "reader": {_ARCHITECTURE: "reader"},
    "sees-query": {"icl.model.sees_query": True},
}


def apply_system(name: str, settings: Settings) -> Settings:
    """Change `settings` in place, and return them."""
    settings.system = name
    if architecture := SYSTEMS[name].get(_ARCHITECTURE):
        (with_reader if architecture == "reader" else without_reader)(settings)
    for path, value in SYSTEMS[name].items():
        *owners, field = path.split(".")
        setattr(reduce(getattr, owners, settings), field, value)
    return settings
