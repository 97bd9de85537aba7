"""How supports cover their query (the paper's Table 3), and whether they are right (Table 5)."""

from collections import Counter
from collections.abc import Sequence

from demogen.analyses.descriptions import cell, description, looks, read_loosely, resolve_loosely, state_of
from demogen.analyses.findings import Measures, share
from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.grid import Thing
from demogen.datasets_scripts.worlds.gscan import language as gscan
from modeling_demogen.records import Record

# Table 3's rows, in order. The first five hold of a support, and the rest of a query's supports together.
CRITERIA = (
    "same_description",
    "same_agent_cell",
    "same_target_cell",
    "same_offset",
    "same_object",
    "verb_shown",
    "adverb_shown",
    "both_shown",
    "both_on_path",
)


def coverage(queries: Sequence[Record]) -> Measures:
    counts: Counter[str] = Counter()
    for query in queries:
        counts.update(_criteria_met(query))
    supports = sum(len(query["supports"]) for query in queries)
    return {
        "queries": len(queries),
        "supports": supports,
        **{name: share(counts[name], supports) for name in CRITERIA[:5]},
        # A query with no support shows nothing, and stays in the denominator.
        **{name: share(counts[name], len(queries)) for name in CRITERIA[5:]},
    }


def _criteria_met(query: Record) -> Counter[str]:
    asked, agent = read_loosely(query["instruction"]), query["state"][0]
    target = resolve_loosely(asked, query["state"])
    met: Counter[str] = Counter()
    shown, shown_on_path = set(), set()
    for support in query["supports"]:
        command, state = read_loosely(support["instruction"]), state_of(support, query)
        met["same_description"] += description(command) == description(asked)
        met["same_agent_cell"] += cell(state[0]) == cell(agent)
        found = resolve_loosely(command, state)
        if found is None or target is None:
            continue
        is_on_path = _offset(state[0], found) == _offset(agent, target)
        met["same_target_cell"] += cell(found) == cell(target)
        met["same_offset"] += is_on_path
        if looks(found) == looks(target):
            met["same_object"] += 1
            parts = {part for part in ("verb", "adverb") if getattr(command, part) == getattr(asked, part)}
            shown |= parts
            shown_on_path |= parts if is_on_path else set()
    met.update(f"{part}_shown" for part in shown)
    met["both_shown"] += len(shown) == 2
    met["both_on_path"] += len(shown_on_path) == 2
    return met


def _offset(agent: Thing, target: Thing) -> tuple[int, int]:
    return target["row"] - agent["row"], target["column"] - agent["column"]


def validity(queries: Sequence[Record]) -> Measures:
    supports = valid = correct = answerable = correct_answerable = 0
    for query in queries:
        for support in query["supports"]:
            command, state = read_loosely(support["instruction"]), state_of(support, query)
            supports += 1
            if (target := resolve_loosely(command, state)) is None:
                continue
            is_right = bool(command.verb) and grid.act(command, state, target) == support["actions"]
            valid += 1
            correct += is_right
            if command.text == support["instruction"] and command.verb and gscan.referent(command, state):
                answerable += 1
                correct_answerable += is_right
    return {
        "queries": len(queries),
        "supports": supports,
        "valid": share(valid, supports),
        "correct": share(correct, supports),
        "correct_if_valid": share(correct, valid),
        "answerable": share(answerable, supports),
        "correct_if_answerable": share(correct_answerable, answerable),
    }
