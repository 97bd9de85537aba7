"""Supports retrieved from `train`. The retriever itself ships with a bundle, in `modeling_demogen`."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import ClassVar

from demogen.datasets_scripts.runtime.files import atomic
from demogen.datasets_scripts.runtime.processes import in_turn, say
from demogen.datasets_scripts.strategies.examples import read_examples
from demogen.datasets_scripts.strategies.registry import Resources, Strategy, register_strategy
from modeling_demogen.decoding import solve
from modeling_demogen.records import Record
from modeling_demogen.retrieval import FORMAT_VERSION, Method, Retriever


class Retrieved(Strategy):
    other_states = True
    method: ClassVar[Method]
    retriever: Retriever

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        if resources.retriever is not None or resources.folder is None:
            self.retriever = resources.retriever or self._build()
            return
        inputs = [resources.data.content_hash, resources.processor.fingerprint(), asdict(resources.retrieval)]
        key = hashlib.sha256(json.dumps([FORMAT_VERSION, *inputs]).encode()).hexdigest()[:16]
        kept = resources.folder / f"{self.method}-{key}"
        resources.folder.mkdir(parents=True, exist_ok=True)
        # A lock and not a barrier: one process builds while the others wait, even those of another run.
        with in_turn(kept.with_suffix(".lock")):
            if not kept.exists():
                with atomic(kept) as scratch:
                    self._build().save(scratch)
        self.retriever = Retriever.load(kept.joinpath, resources.processor)

    def __call__(self, queries: Sequence[Record], count: int) -> list[list[Record]]:
        processor, bootstrap, drafts = self.resources.processor, self.resources.bootstrap, None
        if self.needs_bootstrap and bootstrap is not None:
            answers = solve(bootstrap, [processor.encode_query(query) for query in queries])
            drafts = [processor.decode_actions(tokens) for tokens in answers]
        return self.retriever(queries, drafts, count)

    def _build(self) -> Retriever:
        given = self.resources
        examples = read_examples(given.data)
        say(f"{self.name}: indexing {len(examples):,} examples with {given.retrieval.sentence_model}")
        return Retriever.build(self.method, examples, given.processor, given.retrieval)


@register_strategy("covr")
class CovR(Retrieved):
    """Examples with a near state, ranked by how much of the query's wording they cover."""

    method = "covr"


@register_strategy("gandr")
class GandR(Retrieved):
    """Examples whose actions are like the bootstrap's answer to the query."""

    method = "gandr"
    needs_bootstrap = True
