"""How near supports are to their query, and how far from each other (the paper's Table 14)."""

from collections.abc import Callable, Sequence

import numpy as np

from demogen.analyses.findings import Measures
from modeling_demogen.records import Record

BINS = 10

Embedder = Callable[[list[str]], np.ndarray]  # sentences -> unit vectors, (sentences, width)


def relevance(queries: Sequence[Record], embed: Embedder) -> Measures:
    """Relevance is defined for the queries with a support, and diversity for those with two."""
    sentences = sorted({each["instruction"] for query in queries for each in (query, *query["supports"])})
    vectors = dict(zip(sentences, embed(sentences).astype(np.float64), strict=True))
    scores = {name: np.full(len(queries), np.nan) for name in ("relevance", "diversity")}
    for number, query in enumerate(queries):
        shown = np.array([vectors[support["instruction"]] for support in query["supports"]])
        if len(shown) > 0:
            scores["relevance"][number] = (shown @ vectors[query["instruction"]]).mean()
        if len(shown) > 1:
            cosines = (shown @ shown.T)[np.triu_indices(len(shown), 1)]
            scores["diversity"][number] = np.sqrt((2 - 2 * cosines).clip(min=0)).mean()
    success = np.array([query.get("correct", np.nan) for query in queries], float)
    return {
        "queries": len(queries),
        "supports": sum(len(query["supports"]) for query in queries),
        **{name: _mean(values) for name, values in scores.items()},
        **{f"r_{name}_success": _pearson(values, success) for name, values in scores.items()},
        "r_relevance_diversity": _pearson(*scores.values()),
        "bins": {name: _bins(values, success) for name, values in scores.items()},
    }


def _mean(values: np.ndarray) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))


def _pearson(first: np.ndarray, second: np.ndarray) -> float | None:
    """None where either does not vary, as when every query succeeds."""
    pairs = np.stack([first, second])[:, ~np.isnan(first + second)]
    if not pairs.size or np.ptp(pairs, axis=1).min() < 1e-9:
        return None
    return float(np.corrcoef(pairs)[0, 1])


def _bins(values: np.ndarray, success: np.ndarray) -> list[dict[str, float | None]]:
    """Bins of equal width between the least and the greatest value, without the empty ones."""
    values, success = values[~np.isnan(values)], success[~np.isnan(values)]
    if not len(values):
        return []
    edges = np.linspace(values.min(), values.max(), BINS + 1)
    places = np.digitize(values, edges[1:-1])
    return [
        {
            "from": float(edges[place]),
            "to": float(edges[place + 1]),
            "queries": int((places == place).sum()),
            "success": _mean(success[places == place]),
        }
        for place in np.unique(places)
    ]
