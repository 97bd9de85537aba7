"""Success when a trained bundle is given only some of its supports (the paper's Table 6, section 4.5)."""

from collections.abc import Callable, Sequence

from demogen.analyses.descriptions import description, read_loosely
from demogen.analyses.findings import Measures, NoMeaningError
from demogen.analyses.runs import SavedRun
from demogen.evaluation.loop import is_correct
from modeling_demogen.modeling_bundle import QUERIES_AT_ONCE
from modeling_demogen.records import Record

# As `DemoGenModel.answer`: (queries, each one's supports) -> predictions.
Answerer = Callable[[Sequence[Record], Sequence[Sequence[Record]]], list[Record]]

PARTS = ("object", "verb", "adverb")


def load_answerer(run: SavedRun, without_draft: bool) -> tuple[Answerer, bool]:
    """The run's own bundle, and whether the bootstrap's draft can reach its answers."""
    bundle = run.load_bundle()
    if bundle.icl is None:
        raise NoMeaningError.since("it needs an in-context model, and the bundle has none")
    if without_draft:
        bundle.config.support_settings = bundle.config.support_settings | {
            "draft": False,
            "fallback_below": 0,
        }

    def answer(queries: Sequence[Record], supports: Sequence[Sequence[Record]]) -> list[Record]:
        # These queries were answered once, so any unknown word in them was allowed.
        return bundle.answer_parsed(
            [bundle.parse(each, allow_unknown_words=True) for each in queries], supports
        )

    return answer, bundle.support_settings.draft or bundle.support_settings.fallback_below > 0


def removal(queries: Sequence[Record], answer: Answerer) -> Measures:
    kept = {"all": [query["supports"] for query in queries]}
    kept |= {f"without_{part}": [_without(part, query) for query in queries] for part in PARTS}
    return {
        "queries": len(queries),
        "supports": sum(map(len, kept["all"])),
        **{name: _success(queries, supports, answer) for name, supports in kept.items()},
        "bootstrap_alone": sum(query.get("draft") == query["gold_actions"] for query in queries)
        / len(queries),
        "mean_supports_left": {name: sum(map(len, found)) / len(queries) for name, found in kept.items()},
        "queries_left_empty": {name: sum(not each for each in found) for name, found in kept.items()},
    }


def _without(part: str, query: Record) -> list[Record]:
    """The supports that lack one of the query's words for `part`. If it has no such words, all of them."""
    asked = read_loosely(query["instruction"])
    phrases = description(asked) if part == "object" else [getattr(asked, part)]
    words = {word for phrase in phrases if phrase for word in phrase.split()}
    return [each for each in query["supports"] if not words or not words <= set(each["instruction"].split())]


def by_count(queries: Sequence[Record], answer: Answerer, counts: Sequence[int]) -> Measures:
    return {
        "queries": len(queries),
        "supports": sum(len(query["supports"]) for query in queries),
        "by_count": {
            str(count): _success(queries, [query["supports"][:count] for query in queries], answer)
            for count in counts
        },
    }


def counts_up_to(most: int) -> list[int]:
    """0, 1, 2, 4 and so on, and last `most`."""
    return sorted({0, most, *(2**power for power in range(most.bit_length()))})


def _success(queries: Sequence[Record], supports: Sequence[Sequence[Record]], answer: Answerer) -> float:
    """A query that scoring refused stays wrong."""
    correct, places = 0, [place for place, query in enumerate(queries) if "error" not in query]
    for start in range(0, len(places), QUERIES_AT_ONCE):
        part = places[start : start + QUERIES_AT_ONCE]
        unlabelled = [{name: queries[place][name] for name in ("instruction", "state")} for place in part]
        for place, prediction in zip(part, answer(unlabelled, [supports[i] for i in part]), strict=True):
            correct += is_correct(prediction, queries[place]["gold_actions"])
    return correct / len(queries)
