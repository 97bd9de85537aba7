"""What a bundle learns of its own answers on held-out rows: each composer's say, and how sure to be."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from demogen.datasets_scripts.storage import StoredDataset
from demogen.train.workshop import is_solved_by
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.answering import Answering, Working
from modeling_demogen.answers import same_text
from modeling_demogen.form import Form
from modeling_demogen.modeling_bundle import QUERY_FIELDS
from modeling_demogen.records import Record
from modeling_demogen.vote import log_odds, source_of

EXAMPLES = 256
COMPOSED = 128  # of them, which are also answered as if they were unfamiliar
SCALES = (0.5, 2.0, 0.25, 4.0, 0.0)  # tried for a composer's votes, the nearest to 1 first
LEAST_GAIN = 2  # rows. One more right answer may well be chance
WORDINGS = 2048  # rows of train
ODD_SHARE = 0.02  # of those, above which an odd wording is too common to warn of
LEAST_SLOPE = 0.1  # so that more evidence never means less confidence
NEWTON_STEPS = 50

Trials = Sequence[tuple[Working, list[str]]]  # each with its gold answer


def learn_form(data: StoredDataset) -> Form:
    texts = set()
    for table in data.tables("train", ["actions"]):
        texts.update(pc.binary_join(table["actions"], data.separator).unique().to_pylist())
    return Form.learn(texts)


def calibrate(bundle: DemoGenModel, data: StoredDataset, hard: Sequence[Record] = ()) -> None:
    """Set the config's `scales`, `checks_wording` and `calibration` (Platt scaling).

    `hard` are rows of `train` that the parts have not yet seen.
    """
    columns = [name for name in (*QUERY_FIELDS, "actions") if name in data.schema.names]
    answering, config = bundle.answering(), bundle.config
    dev = _drafted(bundle, list(data.rows("dev", EXAMPLES, config.seed, columns)))
    trials = [*dev, *_drafted(bundle, hard)]
    config.checks_wording = _has_fixed_wording(data)
    answering.worked_out([each for each, _ in trials])
    config.scales = _best_scales(answering, trials)
    if not hard and not all(composer.always for composer in answering.composers.values()):
        # The drafts get no vote: those of queries that are really unfamiliar are far worse.
        pretended = [
            (Working(each.parsed, replace(each.draft, familiar=False, probability=0.0)), gold)
            for each, gold in dev[:: 1 + len(dev) // (COMPOSED + 1)]  # evenly, since a file may be sorted
        ]
        answering.worked_out([each for each, _ in pretended])
        trials += [(each, gold) for each, gold in pretended if answering.verdict(each).was_held]
    by_source = defaultdict(list)
    for each, gold in trials:
        verdict = answering.verdict(each)
        by_source[source_of(verdict)].append(
            (log_odds(verdict, each.draft), _is_right(answering, each, gold))
        )
    config.calibration = {
        name: fit_line(*zip(*found, strict=True)) for name, found in sorted(by_source.items())
    }


def _has_fixed_wording(data: StoredDataset) -> bool:
    """Whether few rows have two neighbouring words that no other has. `dev` may share train's templates."""
    rows = data.rows("train", WORDINGS, columns=["instruction"])
    pairs = [set(pairwise(row["instruction"].casefold().split())) for row in rows]
    counts = Counter(pair for own in pairs for pair in own)
    return sum(any(counts[pair] == 1 for pair in own) for own in pairs) <= max(1, ODD_SHARE * len(pairs))


def _drafted(bundle: DemoGenModel, rows: Sequence[Record]) -> Trials:
    parsed, gold = [], []
    for row in rows:
        with suppress(InputError):  # dev may have a word that train lacks
            parsed.append(bundle.parse(row))
            gold.append(row["actions"])
    return list(zip(bundle.answering().drafted(parsed), gold, strict=True))


def _is_right(
    answering: Answering, work: Working, gold: list[str], scales: Mapping[str, float] | None = None
) -> bool:
    answer = answering.edited(work, answering.verdict(work, scales).ranking[0])
    return same_text(answering.text(answer), answering.text(gold))


def _best_scales(answering: Answering, trials: Trials) -> dict[str, float]:
    """A composer keeps its say if it has itself judged the draft, or solves the held-out rows.

    Beside the latter the solver trains only briefly, and a few easy rows must not let it win hard ones.
    """

    def score(scales: Mapping[str, float]) -> int:
        return sum(
            _is_right(answering, each, gold, scales) for each, gold in trials if any(each.votes.values())
        )

    scales: dict[str, float] = {}
    for name, composer in answering.composers.items():
        if not composer.draft_weight or is_solved_by([composer]):
            continue
        best = max(({**scales, name: scale} for scale in SCALES), key=score)
        if score(best) >= score(scales) + LEAST_GAIN:
            scales = best
    return scales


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
