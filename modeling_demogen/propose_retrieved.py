"""CovR and GandR as the pipeline's proposer: training examples from the bundle's retriever."""

from collections.abc import Sequence

from .parts import Draft, Proposer, Query, Solver
from .records import Record
from .solver_bootstrap import OnModels


class RetrievedProposer(OnModels, Proposer):
    models = ("bootstrap",)

    def propose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], solver: Solver
    ) -> list[list[Record]]:
        retriever = self.owner.retriever
        answers = [draft.actions for draft in drafts] if retriever.method == "gandr" else None
        return retriever(queries, answers, self.owner.support_settings.count)
