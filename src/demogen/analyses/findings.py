"""What every analysis gives: one record shape, its table, and its place in a run folder."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from demogen.analyses.runs import SavedRun
from demogen.datasets_scripts.runtime.files import read_json, write_json
from modeling_demogen.records import InputError

FORMAT_VERSION = 1

Finding = dict[str, Any]
Measures = dict[str, Any]  # of one split; None stands for a share of nothing


class NoMeaningError(InputError):
    """The analysis is not defined for this data or this system."""

    @classmethod
    def since(cls, reason: str) -> "NoMeaningError":
        return cls(f"this analysis has no meaning here: {reason}")


def share(part: float, whole: int) -> float | None:
    return part / whole if whole else None


def make_finding(
    analysis: str, source: dict[str, Any], options: dict[str, Any], splits: dict[str, Measures], note: str
) -> Finding:
    return {
        "format_version": FORMAT_VERSION,
        "analysis": analysis,
        "source": source,
        "options": options,
        "splits": splits,
        "note": note,
    }


def warning_labels(labels: Mapping[str, Any]) -> list[str]:
    """Why a run's figures are no fair test, if they are not."""
    return ["oracle"] * bool(labels.get("oracle")) + [f"leak: {leak}" for leak in labels.get("leaks") or ()]


def finding_text(finding: Finding) -> str:
    source, splits = finding["source"], finding["splits"]
    heading = source["path"]
    if source.get("system"):
        heading += f": {source['system']}, seed {source['seed']}"
    heading += "".join(f" [{label}]" for label in warning_labels(source))
    rows = [{"split": split} | _flat(measures) for split, measures in splits.items()]
    bins = [
        {"split": split, "measure": name, **entry}
        for split, measures in splits.items()
        for name, entries in measures.get("bins", {}).items()
        for entry in entries
    ]
    return "\n\n".join([heading, *map(_table, filter(None, [rows, bins])), finding["note"]])


def _flat(measures: Measures) -> dict[str, Any]:
    """A split's row. A series, such as a figure for each rank, is spread over columns."""
    row: dict[str, Any] = {}
    for name, value in measures.items():
        if name.startswith("by_"):
            row |= value
        elif not isinstance(value, dict):
            row[name] = value
    return row


def _table(rows: Sequence[dict[str, Any]]) -> str:
    headers = {name: name.replace("_", "\n") for row in rows for name in row}
    return tabulate(rows, headers, floatfmt=".3f", intfmt=",", missingval="-", disable_numparse=[0])


def save_finding(finding: Finding, run: SavedRun) -> None:
    path = run.path / "analyses" / f"{finding['analysis']}.json"
    write_json(path, finding)
    print(f"saved {path}", file=sys.stderr)


def saved_finding(analysis: str, run: SavedRun) -> Finding | None:
    """The finding saved in a run's folder, unless it was made from another bundle or other data."""
    path = run.path / "analyses" / f"{analysis}.json"
    if not path.is_file():
        return None
    finding = read_json(path)
    try:
        if (version := finding["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path}: format {version} is newer than this DemoGen reads; upgrade it")
        source, model = finding["source"], run.results.get("model")
        is_current = (
            source["data"]["content_hash"] == run.results["data"]["content_hash"]
            and source.get("model", model) == model
            and source.get("bundle") in (None, run.results.get("bundle"))
        )
        is_sound = finding["analysis"] == analysis and finding["splits"].keys() and "options" in finding
    except (AttributeError, KeyError, TypeError):
        is_sound = False
    if not is_sound:
        raise InputError(f"{path}: not what `demogen analyze {analysis}` saves; delete it")
    if not is_current:
        print(f"note: {path} is left out, as it is from another model or other data", file=sys.stderr)
    return finding if is_current else None
