"""A query and its supports as a few-shot prompt, for somebody else's model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from .propose_examples import Cover, query_key
from .records import InputError, Record
from .state_text import state_text

_LABEL = re.compile(r"(?<=[\n\r])(?=(?:State|Input|Output):)")


@dataclass(frozen=True, kw_only=True)
class Prompting:
    count: int = 8
    """Show up to this many supports."""
    min_confidence: float = 0.5
    """Leave out a generated support whose answer the solver gives less probability than this."""
    system: str | None = None
    """A system message, which is also the plain prompt's first paragraph."""

    def __post_init__(self) -> None:
        if self.count < 0:
            raise InputError(f"count is {self.count}; it must be at least 0")
        if not 0 <= self.min_confidence <= 1:
            raise InputError(f"min_confidence is {self.min_confidence}; it must be from 0 to 1")

    def record(self, query: Record, prediction: Record, separator: str, is_ranked: bool) -> Record:
        """`prediction` is the bundle's. Unless its supports are ranked, those that cover it go first."""
        named = {name: prediction[name] for name in ("id", "instruction") if name in prediction}
        if prediction["draft"] is None:  # the query could not be read
            return named | {
                "messages": None,
                "prompt": None,
                "supports": [],
                "refusal": prediction["refusal"],
            }
        if query.get("image") is not None and query.get("state") is None:
            raise InputError("a prompt cannot hold a picture; this needs a bundle that reads states")
        distinct: dict[tuple[str, str], Record] = {}
        # Where a real pair and a generated one ask the same, the real one stays.
        real = {
            query_key(_in_state(one, query)): one for one in prediction["supports"] if "confidence" not in one
        }
        for support in prediction["supports"]:
            support = real.get(key := query_key(_in_state(support, query)), support)
            if key != query_key(query) and support.get("confidence", 1) >= self.min_confidence:
                distinct.setdefault(key, support)
        supports = list(distinct.values())
        if not is_ranked:
            answer = prediction["actions"] or prediction["draft"]
            supports = [
                supports[n] for n, _ in Cover(supports).choose(query["instruction"], answer, self.count)
            ]
        supports = supports[: self.count]
        return named | self.written(query, supports, separator) | {"supports": supports}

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


def _in_state(support: Record, query: Record) -> Record:
    return support | {"state": query.get("state")} if support.get("state") is None else dict(support)


def _as_text(text: str) -> str:
    """A line of the user's that looks like one of our labels is indented, so that it opens no new example."""
    return _LABEL.sub(" ", text)
