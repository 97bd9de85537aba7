"""Fit `confidence` to how often a bundle's answers on `dev` are right (Platt scaling)."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from demogen.datasets_scripts.storage import StoredDataset
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.modeling_bundle import QUERY_FIELDS

EXAMPLES = 256
COMPOSED = 128  # of them, which are also answered as if they were unfamiliar
LEAST_SLOPE = 0.1  # so that more evidence never means less confidence
NEWTON_STEPS = 50


def calibrate(bundle: DemoGenModel, data: StoredDataset) -> dict[str, list[float]]:
    """The config's `calibration`."""
    columns = [name for name in (*QUERY_FIELDS, "actions") if name in data.schema.names]
    parsed, gold = [], []
    for row in data.rows("dev", EXAMPLES, bundle.config.seed, columns):
        with suppress(InputError):  # dev may have a word that train lacks
            parsed.append(bundle.parse(row))
            gold.append(row["actions"])
    work = bundle.drafted(parsed)
    trials = list(zip(work if bundle.needs_given_supports else bundle.worked_out(work), gold, strict=True))
    if bundle.composes and not bundle.needs_given_supports:
        some = slice(None, None, 1 + len(parsed) // (COMPOSED + 1))  # evenly, since a file may be sorted
        # The drafts get no vote: those of queries that are really unfamiliar are far worse.
        pretended = [replace(each, is_familiar=False, chance=0.0) for each in bundle.drafted(parsed[some])]
        composed = zip(bundle.worked_out(pretended), gold[some], strict=True)
        trials += [(each, wanted) for each, wanted in composed if each.analogy is not None]
    by_source = defaultdict(list)
    for each, wanted in trials:
        by_source[each.source].append(
            (each.log_odds, each.actions(bundle.processor, bundle.bootstrap) == wanted)
        )
    return {source: fit_line(*zip(*found, strict=True)) for source, found in sorted(by_source.items())}


def fit_line(scores: Sequence[float], is_right: Sequence[bool]) -> list[float]:
    """The slope and the offset of a logistic regression, drawn towards leaving the scores as they are.

    Without that pull, a dev set with no wrong answer would have no fit.
    """
    inputs, usual = np.stack([scores, np.ones(len(scores))], 1), np.array([1.0, 0.0])
    line = np.zeros(2)
    for _ in range(NEWTON_STEPS):
        chances = (1 + np.tanh(inputs @ line / 2)) / 2
        gradient = inputs.T @ (chances - is_right) + line - usual
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + np.eye(2)
        step = np.linalg.solve(curvature, gradient)
        line -= step / max(1.0, np.abs(step).max())
    return [round(max(LEAST_SLOPE, float(line[0])), 3), round(float(line[1]), 3)]
