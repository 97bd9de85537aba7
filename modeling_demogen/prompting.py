"""A query and its supports as a few-shot prompt, for somebody else's model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .answering import refused
from .propose_examples import Cover, query_key
from .records import InputError, Record, located
from .state_text import state_text

_LABEL = re.compile(r"(?<=[\n\r])(?=(?:State|Input|Output):)")


@dataclass(frozen=True, kw_only=True)
class Prompting:
    count: int = 8
    """Show up to this many supports."""
    min_confidence: float = 0.5
    """Leave out a generated support whose `confidence` is less than this."""
    system: str | None = None
    """A system message, which is also the plain prompt's first paragraph."""

    def check(self) -> None:
        if self.count < 0:
            raise InputError(f"count is {self.count}; it must be at least 0")
        if not 0 <= self.min_confidence <= 1:
            raise InputError(f"min_confidence is {self.min_confidence}; it must be from 0 to 1")

    def chosen(self, query: Record, answer: Sequence[str], offered: Sequence[Record]) -> list[Record]:
        """The supports to show, best first. `answer` is the bundle's own, which is never shown."""
        distinct: dict[tuple[str, str], Record] = {}
        for support in offered:
            key, is_real = query_key(_in_state(support, query)), "confidence" not in support
            if key != query_key(query) and (
                is_real or (key not in distinct and support["confidence"] >= self.min_confidence)
            ):
                distinct[key] = support
        supports = list(distinct.values())
        if query.get("state"):  # which the proposer has weighed, and words alone cannot
            return supports[: self.count]
        return [supports[n] for n, _ in Cover(supports).choose(query["instruction"], answer, self.count)]

    def written(self, query: Record, supports: Sequence[Record], separator: str) -> Record:
        """As `messages` and as a `prompt`. The best support comes last. A state holds until the next."""
        messages = [{"role": "system", "content": self.system}] if self.system else []
        paragraphs, current = [self.system] if self.system else [], ""
        for row in [*(_in_state(support, query) for support in reversed(supports)), query]:
            state = state_text(row.get("state"))
            opening = f"State: {state or 'empty'}\n" if state != current else ""
            current = state
            messages.append({"role": "user", "content": opening + row["instruction"]})
            paragraphs.append(f"{opening}Input: {_as_text(row['instruction'])}\nOutput:")
            if row is not query:
                messages.append({"role": "assistant", "content": separator.join(row["actions"])})
                paragraphs[-1] += f" {_as_text(messages[-1]['content'])}"
        return {"messages": messages, "prompt": "\n\n".join(paragraphs)}


def prompt_records(
    bundle: Any, queries: Sequence[tuple[str, Record | InputError]], prompting: Prompting, seed: int | None
) -> list[Record]:
    """A record for each query, which comes with its place. One that cannot be read gets a `refusal`."""
    prompting.check()
    if bundle.processor is not None and bundle.processor.reads_pictures:
        raise InputError("this bundle's states are pictures, which a prompt cannot hold")
    if not bundle.answering().proposers:
        raise InputError("this bundle has no proposer, so it has no supports to show")
    parsed, records = {}, {}
    for number, (place, query) in enumerate(queries):
        try:
            if isinstance(query, InputError):
                raise query
            with located(place):
                parsed[number] = bundle.parse(query)
        except InputError as error:
            empty: Record = {"messages": None, "prompt": None, "supports": [], "refusal": str(error)}
            records[number] = _named(refused(query, error)) | empty
    predictions = bundle.predict_parsed([*parsed.values()], seed)
    for (number, each), found in zip(parsed.items(), predictions, strict=True):
        asked = {"instruction": found["instruction"], "state": each.query.get("state")}
        supports = prompting.chosen(asked, found["actions"] or found["draft"], found["supports"])
        records[number] = (
            _named(found) | prompting.written(asked, supports, bundle.separator) | {"supports": supports}
        )
    return [records[number] for number in range(len(queries))]


def prompts(bundle: Any, queries: Record | Sequence[Record], prompting: Prompting, seed: int | None) -> Any:
    """`DemoGenModel.prompt`."""
    if isinstance(queries, str):
        raise InputError('a query is a dict such as {"instruction": ..., "state": ...}; give one or a list')
    if not isinstance(queries, Mapping):
        return prompt_records(
            bundle, [(f"query {n}", one) for n, one in enumerate(queries, 1)], prompting, seed
        )
    (record,) = prompt_records(bundle, [("the query", dict(queries))], prompting, seed)
    if "refusal" in record:
        raise InputError(record["refusal"])
    return record


def _named(record: Record) -> Record:
    return {name: record[name] for name in ("id", "instruction") if name in record}


def _in_state(support: Record, query: Record) -> Record:
    return support | {"state": query.get("state")} if support.get("state") is None else dict(support)


def _as_text(text: str) -> str:
    """A line of the user's that looks like one of our labels is indented, so that it opens no new example."""
    return _LABEL.sub(" ", text)
