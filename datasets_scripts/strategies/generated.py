"""Supports that the generator writes and the bootstrap solves (section 3.2)."""

from collections.abc import Sequence
from dataclasses import replace

from demogen.datasets_scripts.strategies.registry import Strategy, register_strategy
from modeling_demogen.records import Record
from modeling_demogen.supports import generate_supports


@register_strategy("demogen")
class Generated(Strategy):
    """DemoGen."""

    needs_generator = needs_bootstrap = True
    drawn_as = "demogen"  # not `name`, which a subclass changes by registering

    def __call__(self, queries: Sequence[Record], count: int) -> list[list[Record]]:
        given = self.resources
        assert given.generator is not None and given.bootstrap is not None
        episodes = [given.processor.encode_query(query) for query in queries]
        settings = replace(given.settings, count=count)
        return generate_supports(
            given.generator, given.bootstrap, given.processor, episodes, settings, given.seed, self.drawn_as
        )


@register_strategy("demogen-unfiltered")
class Unfiltered(Generated):
    """DG-NF: the distinct candidates in the order drawn."""

    drawn_as = "demogen-unfiltered"
