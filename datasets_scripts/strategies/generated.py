"""A proposer as a strategy, so that a support set can be written with it."""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace

from demogen.datasets_scripts.strategies.registry import Strategy, register_strategy
from modeling_demogen.parts import Query
from modeling_demogen.propose_generated import GeneratedProposer, UnfilteredProposer
from modeling_demogen.records import Record
from modeling_demogen.solver_bootstrap import BootstrapSolver


@register_strategy("demogen")
class Generated(Strategy):
    """DemoGen: supports that the generator writes and the bootstrap solves (section 3.2)."""

    needs_generator = needs_bootstrap = True
    proposer = GeneratedProposer

    def __call__(self, queries: Sequence[Record], count: int) -> list[list[Record]]:
        given, proposer, solver = self.resources, self.proposer(), BootstrapSolver()
        for part in (proposer, solver):
            part.attach(SimpleNamespace(**vars(given), support_settings=replace(given.settings, count=count)))
        return proposer.propose([Query(query, given.seed) for query in queries], [], solver)


@register_strategy("demogen-unfiltered")
class Unfiltered(Generated):
    """DG-NF: the distinct candidates in the order drawn."""

    proposer = UnfilteredProposer


class Proposed(Strategy):
    """Any other proposer, which only a run can fit. `find_strategy` gives it the proposer's name."""

    def __call__(self, queries: Sequence[Record], count: int) -> list[list[Record]]:
        assert self.resources.propose is not None
        return [[{"score": 0.0} | one for one in found[:count]] for found in self.resources.propose(queries)]
