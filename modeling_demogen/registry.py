"""Parts by name: ours, a package's entry point, or `module:Class`."""

import importlib.util
import pkgutil
import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from .compose_goals import Goals
from .compose_in_context import InContextComposer
from .compose_rewrites import RewritesComposer
from .compose_squares import SquaresComposer
from .compose_steps import Steps
from .compose_wraps import Wraps
from .parts import Part
from .propose_edits import EditProposer
from .propose_examples import ExamplesProposer
from .propose_generated import GeneratedProposer, UnfilteredProposer
from .propose_grammar import GrammarPart
from .propose_retrieved import RetrievedProposer
from .records import InputError
from .solver_bootstrap import BootstrapSolver
from .solver_copying import CopyingSolver
from .solver_pretrained import PretrainedSolver

ENTRY_POINTS = "demogen.parts"
BUILT_IN: dict[str, type[Part]] = {
    "bootstrap": BootstrapSolver,
    "copying": CopyingSolver,
    "pretrained": PretrainedSolver,
    "demogen": GeneratedProposer,
    "demogen-unfiltered": UnfilteredProposer,
    "covr": RetrievedProposer,
    "gandr": RetrievedProposer,
    "grammar": GrammarPart,
    "edits": EditProposer,
    "examples": ExamplesProposer,
    "squares": SquaresComposer,
    "in-context": InContextComposer,
    "rewrites": RewritesComposer,
    "wraps": Wraps,
    "goals": Goals,
    "steps": Steps,
}


def is_a(part: Any, role: str) -> bool:
    """By the class's name, since a bundle's copy of this code has other classes than a plug-in imports."""
    return isinstance(part, type) and role.capitalize() in (base.__name__ for base in part.__mro__)


def part_names(role: str) -> list[str]:
    return [name for name, part in BUILT_IN.items() if is_a(part, role)]


def find_part(name: str, role: str = "part", foreign: Path | None = None) -> Any:
    """The class of a "solver", "proposer" or "composer". No module is imported from the folder `foreign`."""
    if name in BUILT_IN:
        found: Any = BUILT_IN[name]
    elif points := entry_points(group=ENTRY_POINTS, name=name):
        found = import_class(next(iter(points)).value, role, foreign)
    elif ":" in name:
        found = import_class(name, role, foreign)
    else:
        raise InputError(
            f"there is no {role} called {name!r}; install the package that has it, give module:Class, "
            f"or choose from {', '.join(part_names(role))}"
        )
    if not is_a(found, role):
        raise InputError(f"{name} is no {role}: it must be a subclass of {role.capitalize()}")
    return found


def import_class(source: str, role: str, foreign: Path | None = None) -> Any:
    """`module:Class`, from an installed package or else the working directory."""
    sys.path.append(str(Path.cwd()))
    try:
        importlib.invalidate_caches()
        spec = importlib.util.find_spec(source.partition(":")[0].partition(".")[0])
        places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        if foreign and any(
            Path(place).resolve().is_relative_to(foreign.resolve()) for place in places if place
        ):
            raise InputError(f"the {role} {source} lies in the bundle's own folder, whose code is never run")
        return pkgutil.resolve_name(source)
    except (ImportError, AttributeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"cannot load the {role} {source}: {error}; install it, or put it in the working directory"
        ) from None
    finally:
        sys.path.pop()
