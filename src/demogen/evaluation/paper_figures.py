"""The paper's own figures. They are shown beside ours and never stand in for them."""

from typing import NamedTuple

_SPLITS = tuple(f"test_{letter}" for letter in "abcdefgh")
_GSRR = tuple(f"test_{numeral}" for numeral in ("i", "ii", "iii", "iv", "v", "vi"))
_REASCAN = tuple(f"test_{name}" for name in ("a1", "a2", "b1", "b2", "c1", "c2"))  # the paper leaves out A3


class PaperScores(NamedTuple):
    name: str  # the paper's name for the system
    source: str
    exact_match: dict[str, float]


def _scores(name: str, source: str, *exact_match: float, splits: tuple[str, ...] = _SPLITS) -> PaperScores:
    return PaperScores(name, source, dict(zip(splits, exact_match, strict=True)))


_HEURISTIC = _scores("Heuristic", "Table 2", 1, 1, 1, 0.50, 1, 1, 0, 0.86)

# By the data set's name, then by our name for the system. Each figure is a mean over ten seeds.
SCORES = {
    "gscan": {
        "demogen": _scores("DemoGen", "Table 2", 1, 1, 0.98, 0.03, 0.99, 0.99, 0, 0.80),
        "demogen-unfiltered": _scores("DG-NF", "Table 2", 0.96, 0.92, 0.85, 0.01, 0.86, 0.95, 0, 0.62),
        "dg-np": _scores("DG-NP", "Table 2", 0.94, 0.92, 0.72, 0, 0.92, 0.92, 0, 0.18),
        "covr": _scores("CovR", "Table 2", 0.99, 0.98, 0.83, 0, 0.99, 0.99, 0, 0.56),
        "gandr": _scores("GandR", "Table 2", 0.99, 0.88, 0.92, 0, 0.99, 0.99, 0, 0.17),
        "tf": _scores("Transformer", "Table 2", 1, 1, 0.96, 0.01, 1, 1, 0, 0.22),
        "ft": _scores("FT", "Table 2", 1, 1, 1, 0.16, 1, 1, 0, 0.22),
        "vilbert": _scores("ViLBERT", "Figure 7", 1, 0.94, 0.89, 0, 0.93, 1, 0, 0.23),
        # The paper describes its heuristic with exclusions, and the authors' code has none.
        "heuristic": _HEURISTIC,
        "heuristic-no-exclusions": _HEURISTIC,
        "random": _scores("RD", "Table 2", 0.77, 0.62, 0.66, 0, 0.59, 0.75, 0, 0.15),
        "other-states": _scores("OS", "Table 2", 0.99, 0, 0.20, 0, 0, 0.99, 0, 0),
    },
    "gsrr": {
        "demogen": _scores("DemoGen", "Table 2", 0.99, 0.98, 0.98, 0.98, 0.93, 0.90, splits=_GSRR),
        "dg-np": _scores("DG-NP", "Table 2", 0.99, 0.99, 0.98, 0.99, 0.86, 0.69, splits=_GSRR),
        "covr": _scores("CovR", "Table 2", 1, 0.99, 0.99, 0.99, 0.97, 0.90, splits=_GSRR),
        "gandr": _scores("GandR", "Table 2", 0.99, 0.99, 0.98, 0.99, 0.88, 0.88, splits=_GSRR),
        "tf": _scores("Transformer", "Table 2", 1, 0.99, 0.99, 1, 0.82, 0.81, splits=_GSRR),
        "ft": _scores("FT", "Table 2", 1, 0.97, 1, 1, 0.77, 0.80, splits=_GSRR),
        "vilbert": _scores("ViLBERT", "Figure 7", 1, 0.93, 0.96, 1, 0.72, 0.61, splits=_GSRR),
    },
    "reascan": {
        "demogen": _scores("DemoGen", "Table 2", 0.91, 0.89, 0.85, 0.81, 0.28, 0.66, splits=_REASCAN),
        "dg-np": _scores("DG-NP", "Table 2", 0.94, 0.87, 0.81, 0.80, 0.28, 0.71, splits=_REASCAN),
        "covr": _scores("CovR", "Table 2", 0.89, 0.77, 0.88, 0.89, 0.32, 0.55, splits=_REASCAN),
        "gandr": _scores("GandR", "Table 2", 0.86, 0.95, 0.95, 0.90, 0.25, 0.62, splits=_REASCAN),
        "tf": _scores("Transformer", "Table 2", 0.99, 0.92, 0.94, 0.88, 0.67, 0.19, splits=_REASCAN),
        "ft": _scores("FT", "Table 2", 0.99, 0.93, 0.78, 0.51, 0.19, 0.19, splits=_REASCAN),
        "vilbert": _scores(
            "ViLBERT", "Figure 7", 0.98, 0.95, 0.52, 0.79, 0.60, 0.32, 0.22, splits=("test", *_REASCAN)
        ),
    },
    "nl-gscan": {
        "demogen": _scores("DemoGen", "Table 4", 0.99, 0.96, 0.97, 0.01, 0.98, 0.98, 0, 0.59),
        "covr": _scores("CovR", "Table 4", 0.98, 0.93, 0.68, 0, 0.95, 0.88, 0, 0.44),
        "gandr": _scores("GandR", "Table 4", 0.94, 0.92, 0.90, 0, 0.89, 0.94, 0, 0.17),
        "tf": _scores("Transformer", "Table 4", 1, 0.99, 0.99, 0.08, 0.98, 1, 0, 0.19),
    },
    "nl-gscan-images": {
        "demogen": _scores("DemoGen", "Figure 8", 0.84, 0.53, 0.54, 0.11, 0.67, 0.88, 0, 0.48),
        "tf": _scores("Transformer", "Figure 8", 1, 0.93, 0.89, 0, 0.83, 1, 0, 0.06),
    },
}

# Table 3: criteria 1 to 9 on Split H, by our name for the system.
COVERAGE_ON_H = {
    "demogen": (0.33, 1, 0.44, 0.44, 0.44, 1, 0.88, 0.88, 0.88),
    "covr": (0.33, 1, 0.39, 0.39, 0.27, 0.88, 0.78, 0.70, 0.62),
    "gandr": (0.68, 0.08, 0.08, 0.09, 0.14, 0.15, 0.51, 0, 0),
    "heuristic": (1,) * 9,
    "heuristic-no-exclusions": (1,) * 9,
    "random": (0.16, 1, 0.16, 0.16, 0.16, 0.16, 0.16, 0.16, 0.16),
    "other-states": (1, 0.03, 0.03, 0.02, 0.19, 0.43, 0.33, 0.19, 0),
}

# Table 5: DemoGen's supports.
VALIDITY = {
    "valid": dict(zip(_SPLITS, (0.79, 0.73, 0.61, 0.65, 0.78, 0.73, 0.79, 0.79), strict=True)),
    "correct": dict(zip(_SPLITS, (0.70, 0.64, 0.50, 0.24, 0.66, 0.63, 0.72, 0.56), strict=True)),
    "correct_if_valid": dict(zip(_SPLITS, (0.88, 0.88, 0.83, 0.36, 0.84, 0.87, 0.91, 0.71), strict=True)),
}

# Table 6: DemoGen's exact match on Split H.
REMOVAL_ON_H = {"all": 0.80, "without_object": 0.67, "without_verb": 0.21, "without_adverb": 0.30}
