"""The benchmarks whose rules are known: the grid that they share, and a package for each."""

from demogen.datasets_scripts.worlds.registry import (
    ORIGINAL_INSTRUCTION,
    WORLDS,
    World,
    find_world,
    origin,
    wording,
)

__all__ = ["ORIGINAL_INSTRUCTION", "WORLDS", "World", "find_world", "origin", "wording"]
