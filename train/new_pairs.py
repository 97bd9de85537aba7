"""Solved pairs that training lacks, for another trainer. They come from `train` and the bundle alone."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any

from demogen.datasets_scripts.storage import StoredDataset
from demogen.train.workshop import TRAINING_SPLITS
from modeling_demogen.parts import Proposer
from modeling_demogen.propose_examples import query_key
from modeling_demogen.records import InputError, Record, list_entities

ROWS_AT_ONCE = 64
TRIES_FOR_EACH = 20  # pair that is asked for; a source stops after that many samples or queries
FEWEST_TRIES = 1024


def new_pairs(
    bundle: Any, data: StoredDataset, count: int, min_confidence: float, seed: int
) -> Iterator[Record]:
    """Up to `count` distinct pairs, each with a `confidence`. None is in `train` or `dev`.

    The proposers' own samples take turns with the supports of random training queries.
    """
    columns = [name for name in ("instruction", "state") if name in data.schema.names]
    if "image" in data.schema.names and "state" not in columns:
        raise InputError(f"{data.folder}: its states are pictures, which a line of JSON cannot hold")
    tries, accepts = max(FEWEST_TRIES, TRIES_FOR_EACH * count), bundle.answering().accepts
    sources = [_supports(bundle, data, columns, tries, seed)] + [
        _samples(bundle, name, tries, seed)
        for name, proposer in bundle.answering().proposers.items()
        if type(proposer).sample is not Proposer.sample
    ]
    known = {query_key(row) for split in TRAINING_SPLITS for row in data.rows(split, columns=columns)}
    for pair in filter(None, chain.from_iterable(zip_longest(*sources))):
        is_sound = pair["confidence"] >= min_confidence and accepts(bundle.separator.join(pair["actions"]))
        if is_sound and pair["actions"] and (key := query_key(pair)) not in known:
            known.add(key)
            yield pair
            if not (count := count - 1):
                return


def _supports(
    bundle: Any, data: StoredDataset, columns: list[str], tries: int, seed: int
) -> Iterator[Record]:
    numbers = data.sample("train", tries, seed).tolist()
    random.Random(seed).shuffle(numbers)
    for start in range(0, len(numbers), ROWS_AT_ONCE):
        parsed = _readable(
            bundle, data.take("train", numbers[start : start + ROWS_AT_ONCE], columns).to_pylist()
        )
        queries = [each.query for each in parsed.values()]
        found = [
            [
                _pair(one, one.get("state") or query.get("state"), "support")
                for one in record["supports"]
                if "confidence" in one
            ]
            for query, record in zip(queries, bundle.predict_parsed([*parsed.values()], seed), strict=True)
        ]
        # Each query's best support comes before any query's second.
        yield from filter(None, chain.from_iterable(zip_longest(*found)))


def _samples(bundle: Any, name: str, tries: int, seed: int) -> Iterator[Record]:
    """Only those that the solver answers as their proposer did."""
    for start in range(0, tries, 4 * ROWS_AT_ONCE):
        rows = bundle.parts[name].sample(4 * ROWS_AT_ONCE, seed + start)
        if not (parsed := _readable(bundle, rows)):
            return
        for number, draft in zip(
            parsed, bundle.solver.solve([each.query for each in parsed.values()]), strict=True
        ):
            if draft.finished and draft.actions == rows[number]["actions"]:
                yield _pair(
                    rows[number] | {"confidence": round(draft.probability, 4)},
                    rows[number].get("state"),
                    name,
                )


def _readable(bundle: Any, rows: Sequence[Record]) -> dict[int, Any]:
    parsed = {}
    for number, row in enumerate(rows):
        with suppress(InputError):
            parsed[number] = bundle.parse(row)
    return parsed


def _pair(support: Record, state: object, source: str) -> Record:
    entities = [
        {name: value for name, value in one.items() if value is not None} for one in list_entities(state)
    ]
    return {
        "instruction": support["instruction"],
        **({} if state is None else {"state": entities}),
        "actions": support["actions"],
        "written_by": "model",
        "source": source,
        "confidence": support["confidence"],
    }
