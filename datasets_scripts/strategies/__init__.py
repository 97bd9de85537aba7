"""Ways to find a query's supports, and the support sets that they make."""

from demogen.datasets_scripts.strategies.registry import (
    ENTRY_POINTS,
    Resources,
    Strategy,
    find_strategy,
    find_supports,
    register_strategy,
    strategy_names,
)

__all__ = [
    "ENTRY_POINTS",
    "Resources",
    "Strategy",
    "find_strategy",
    "find_supports",
    "register_strategy",
    "strategy_names",
]
