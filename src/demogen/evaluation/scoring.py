"""Score a bundle on a data set. Gold actions are read only to compare them with finished predictions."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from demogen.datasets_scripts.runtime.stamps import weights_fingerprint
from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.strategies import Resources, find_strategy, find_supports
from demogen.datasets_scripts.strategies.leaks import with_target_first
from demogen.evaluation.loop import Sample, describe_environment, keeping_predictions, score
from demogen.evaluation.results import FORMAT_VERSION, Outcome, leaks, priors, summarise
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.answers import same_text
from modeling_demogen.modeling_bundle import QUERIES_AT_ONCE, QUERY_FIELDS, ParsedQuery
from modeling_demogen.records import Record, as_known, clean_entity
from modeling_demogen.rules import priors_of

ROWS_IN_PART = 4096
_WITHOUT_RULES = "without_rules"  # the same bundle's answer, had it not been taught


def expects_unknown_words(data: StoredDataset) -> bool:
    """Whether the tests may by design have words that `train` lacks: paraphrases, or a k-shot of 0."""
    return "original_instruction" in data.schema.names or data.about.get("k_shot") == 0


def evaluate(
    bundle: DemoGenModel,
    data: StoredDataset,
    limit: int | None = None,
    seed: int = 0,
    splits: Sequence[str] = (),
    out: Path | None = None,
    allow_unknown_words: bool = False,
    by: str | None = None,
    strict: bool = False,
    list_supports: bool = False,
) -> dict[str, Any]:
    """Results for up to `limit` random examples of each split. The default splits are all but `train`.

    An example that `predict` would refuse, as for a word that training never had, counts as wrong.

    Args:
        out: Keep the predictions there as JSON Lines. A rerun resumes from them, under any `by` and `strict`.
        allow_unknown_words: As in `predict`. It is always on for data that is expected to have such words.
        by: Also score each value of this column apart.
        strict: An answer with a warning counts as wrong.
        list_supports: Find supports even for a familiar query, whose answer does not depend on them.
    """
    if "target first" in leaks(bundle):
        data = with_target_first(data)
    if bundle.config.trained_on_dev == data.content_hash:
        if "dev" in splits or data.sizes.keys() <= {"train", "dev"}:
            raise InputError(f"{data.folder}: the bundle has trained on dev; its run has the earlier score")
        splits = splits or [split for split in data.sizes if split not in ("train", "dev")]
    sample = Sample.draw(data, splits, limit, seed, by)
    allow_unknown_words |= expects_unknown_words(data)
    answerer = BundleAnswerer(bundle, data, allow_unknown_words, list_supports)
    weights, fingerprint = weights_fingerprint(bundle), bundle.fingerprint()
    stamp = {
        "data": data.content_hash,
        "model": weights,
        "limit": limit,
        "seed": seed,
        "supports": bundle.config.support_settings,
        "allow_unknown_words": allow_unknown_words,
        "list_supports": list_supports,
        "bundle": fingerprint,
    }
    if bundle.rules:  # as stored predictions have it
        digest = hashlib.sha256(json.dumps(bundle.config.rules, sort_keys=True).encode()).hexdigest()[:8]
        stamp["model"] = f"{weights} with rules {digest}"
    with keeping_predictions(out, stamp) as folder:
        outcomes = score(answerer, sample, folder)
    rules = [rule.describe() for rule in bundle.rules]
    summaries = {split: summarise(found, by, strict) for split, found in outcomes.items()}
    return {
        "format_version": FORMAT_VERSION,
        "splits": {
            split: scores | ({"prior": priors_of(rules)} if "prior" in scores else {})
            for split, scores in summaries.items()
        },
        "system": bundle.config.system,
        "parts": dict(zip(("solver", "proposers", "composers"), bundle.part_names, strict=True)),
        "strategy": bundle.config.strategy,
        "oracle": bundle.config.oracle,
        "leaks": leaks(bundle),
        "priors": priors(bundle),
        **({"rules": rules} if rules else {}),
        **({"strict": True} if strict else {}),
        **({"lists_supports": True} if list_supports else {}),
        "seed": bundle.config.seed,
        "sample": {"limit": limit, "seed": seed},
        "model": weights,
        "bundle": fingerprint,
        "data": {"name": data.name, "world": data.world, "content_hash": data.content_hash},
        **describe_environment("accelerate"),
    }


class BundleAnswerer:
    """A bundle or a baseline, for the loop. Only the gold filter, a labelled leak, sees a row's actions."""

    def __init__(
        self, bundle: DemoGenModel, data: StoredDataset, allow_unknown_words: bool, list_supports: bool
    ) -> None:
        settings = bundle.support_settings
        self.columns = [*QUERY_FIELDS, *["actions"] * settings.gold_filter]
        self.batch_size = self.rows_in_lot = QUERIES_AT_ONCE
        self.rows_in_part = ROWS_IN_PART
        self._bundle, self._untaught = bundle, bundle.with_rules([])
        self._allow_unknown_words, self._list_supports = allow_unknown_words, list_supports
        taught = (word for rule in bundle.rules for word in rule.phrase.split(" "))
        self._words, self._symbols = {*bundle.words, *taught}, set(bundle.symbols)
        self._separator, self._strategy = bundle.separator, None
        if bundle.needs_given_supports or settings.gold_filter:
            self._strategy = find_strategy(bundle.config.strategy)(Resources.of(bundle, data))
        self.can_fork = self._strategy is None and bundle.can_fork

    def read(self, row: Record) -> tuple[int, tuple[Record, ParsedQuery]]:
        parsed = self._parse(self._bundle, row)
        return len(parsed.query["instruction"].split()), (row, parsed)

    def answer(self, queries: Sequence[tuple[Record, ParsedQuery]]) -> list[Record]:
        predictions, again = self._predict(self._bundle, queries), {}
        for place, (row, parsed) in enumerate(queries):
            if parsed.rules:
                predictions[place][_WITHOUT_RULES] = None  # and it stays so if a word is then unknown
                with suppress(InputError):
                    again[place] = row, self._parse(self._untaught, row)
        if again:
            for place, found in zip(again, self._predict(self._untaught, [*again.values()]), strict=True):
                predictions[place][_WITHOUT_RULES] = {n: found[n] for n in ("actions", "draft", "finished")}
        return predictions

    def outcome(self, prediction: Record, row: Record) -> Outcome:
        gold, outcome = row["actions"], Outcome()
        accepted = row.get("accepted") or [self._separator.join(gold or ())]

        def is_right(actions: Sequence[str] | None) -> bool:
            return actions is not None and any(
                same_text(self._separator.join(actions), one) for one in accepted
            )

        outcome["correct"] = prediction["finished"] and is_right(prediction["actions"])
        if self._bundle.solver.words is not None:
            with suppress(InputError):  # what is no instruction has no words
                if not self._words.issuperset(as_known(row["instruction"], self._words).split(" ")):
                    outcome["with_unknown_words"] = True
            if not self._symbols.issuperset(gold or ()) and not outcome["correct"]:  # a rule may add some
                outcome["with_unknown_actions"] = True
        if "error" in prediction:
            return outcome | {"bootstrap_correct": False}
        untaught = prediction.get(_WITHOUT_RULES, prediction)
        outcome |= {
            "bootstrap_correct": untaught is not None and is_right(untaught["draft"]),
            "answered_by_draft": prediction["answered_by"] == "draft",
            "without_supports": not prediction["supports"] and not prediction.get("familiar"),
            "overflowed": prediction["dropped_supports"] > 0,
            "unfinished": not prediction["finished"],
            "warned": bool(prediction.get("warnings")),
            "composed": {name: is_right(found) for name, found in prediction.get("composed", {}).items()},
        }
        if prediction.get("refusal"):
            outcome |= {"refused": True, "error": prediction["refusal"]}
        if "rules" in prediction:
            was_right = untaught is not None and untaught["finished"] and is_right(untaught["actions"])
            outcome |= {"used_rule": True, "correct_without_rules": was_right}
        outcome |= {n: prediction[n] for n in ("familiar", "confidence") if prediction.get(n) is not None}
        if isinstance(target := row.get("target"), Mapping):
            with suppress(InputError):  # a user's own `target` need not be an entity
                wanted, referent = clean_entity(target), prediction.get("referent")
                outcome["referent"] = wanted.items() <= clean_entity(referent).items() if referent else None
        return outcome

    def _parse(self, bundle: DemoGenModel, row: Record) -> ParsedQuery:
        return bundle.parse({n: row[n] for n in QUERY_FIELDS if n in row}, self._allow_unknown_words)

    def _predict(self, bundle: DemoGenModel, queries: Sequence[tuple[Record, ParsedQuery]]) -> list[Record]:
        parsed = [each for _, each in queries]
        if self._strategy is None:
            return bundle.predict_parsed(parsed, list_supports=self._list_supports)
        plain = [row | each.query for row, each in queries]
        return bundle.answer_parsed(parsed, find_supports(self._strategy, plain))
