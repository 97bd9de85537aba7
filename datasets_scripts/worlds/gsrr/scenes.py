"""Drawing GSRR's scenes: the target beside its reference, and copies of it beside something else."""

from collections.abc import Container
from functools import cache

from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.dice import Dice
from demogen.datasets_scripts.worlds.grid import GRID_SIZE, Description, Thing
from demogen.datasets_scripts.worlds.gsrr.language import NEXT_TO, RELATIONS, Command, referent
from demogen.datasets_scripts.worlds.scenes import CELLS, KINDS

_COPY_DRAWS = 4

Look = tuple[str, str, int]  # shape, colour, size
Options = tuple[Look, ...]  # what one distractor may look like


@cache
def denoted(description: Description) -> tuple[Look, ...]:
    """What the description can refer to: nothing of the largest size is small."""
    color, size_word, shape = description
    sizes = {"small": grid.SIZES[:-1], "big": grid.SIZES[1:], None: grid.SIZES}[size_word]
    return tuple(look for look in KINDS if look[0] == shape and color in (None, look[1]) and look[2] in sizes)


@cache
def reference_cells(target: int, relation: str) -> tuple[int, ...]:
    """The cells to which `target` stands in the relation."""
    row, column = divmod(target, GRID_SIZE)
    cells = [(row - down, column - right) for down, right in RELATIONS[relation]]
    return tuple(
        row * GRID_SIZE + column
        for row, column in cells
        if 0 <= min(row, column) <= max(row, column) < GRID_SIZE
    )


@cache
def _confusable(description: Description, look: Look) -> frozenset[Look]:
    """What would compete with `look` for the description: all that fits, unless its size contrasts."""
    color, size_word, shape = description
    sizes = {"small": grid.SIZES[: look[2]], "big": grid.SIZES[look[2] - 1 :], None: grid.SIZES}[size_word]
    return frozenset(
        each for each in KINDS if each[0] == shape and color in (None, each[1]) and each[2] in sizes
    )


@cache
def _references(target: Description, look: Look, reference: Description) -> tuple[Look, ...]:
    return tuple(each for each in denoted(reference) if each not in _confusable(target, look))


@cache
def _distractors(description: Description, look: Look) -> tuple[list[list[Options]], Options]:
    """gSCAN's groups of distractors, and the look-alike of contrasting size that a size word always has."""
    allowed = [each for each in KINDS if each not in _confusable(description, look)]
    is_bare = not (description.color or description.size_word)
    groups: dict[tuple, list[Look]] = {}
    for each in allowed:
        groups.setdefault(each[:1] if is_bare else each[:2], []).append(each)
    look_alikes = tuple(groups.pop(look[:2], ()))
    members = 2 if is_bare or description.size_word else 1
    return [[tuple(options)] * members for options in groups.values()], look_alikes


def draw_scene(dice: Dice, command: Command, look: Look, agent: int, target: int) -> list[Thing] | None:
    """The agent, the target, the reference, then the rest. As in the original, no step is retried."""
    pick, relation = dice.pick, command.relation
    references = _references(command.target, look, command.reference)
    cells = [cell for cell in reference_cells(target, relation) if relation != NEXT_TO or cell != agent]
    if not references:
        return None
    reference, beside = pick(references), pick(cells)
    board = {target: look, beside: reference}
    like_target, like_reference = _confusable(command.target, look), _confusable(command.reference, reference)

    groups, look_alikes = _distractors(command.reference, reference)
    contrast = pick(look_alikes) if look_alikes else None
    others = [pick(options) for group in groups for options in group] + ([contrast] if contrast else [])
    others = [each for each in others if each not in like_target]
    if contrast in like_target or not others:
        return None

    copies = []
    for _ in range(pick((1, 2))):
        barred = reference_cells(beside, NEXT_TO) if relation == NEXT_TO else ()
        for _ in range(_COPY_DRAWS):
            cell = _free_cell(dice, board, (agent, *barred))
            if look not in like_reference or target not in reference_cells(cell, relation):
                break
        else:
            return None
        board[cell] = look
        copies.append(cell)
    for number, copy in enumerate(copies):
        if contrast and number == 0:
            companion: Look | None = contrast
        else:
            companion = pick((None, pick(others)) if relation == NEXT_TO else (None, pick(others), reference))
        barred = reference_cells(copy, relation) if companion == reference else ()
        free = [
            c for c in reference_cells(copy, NEXT_TO) if c not in board and c != agent and c not in barred
        ]
        if companion and free:
            board[pick(free)] = companion

    for each in _draw_distractors(dice, command.target, look, like_reference):
        board[_free_cell(dice, board, (agent,))] = each
    state = [_thing_at(None, agent), *map(_thing_at, board.values(), board)]
    # The original keeps the few scenes in which a copy fits the command too.
    return state if referent(command, state) is state[1] else None


def _free_cell(dice: Dice, board: Container[int], barred: Container[int]) -> int:
    while (cell := dice.pick(range(CELLS))) in board or cell in barred:
        pass
    return cell


@cache
def _thing_at(look: Look | None, cell: int) -> Thing:
    """An object, or the agent, as the rules read it, with its `cell` and `kind` beside."""
    place = {"cell": cell, "row": cell // GRID_SIZE, "column": cell % GRID_SIZE}
    if look is None:
        return place
    return {"shape": look[0], "color": look[1], "size": look[2], "kind": KINDS.index(look), **place}


def _draw_distractors(
    dice: Dice, description: Description, look: Look, barred: frozenset[Look]
) -> list[Look]:
    """The target's look-alike and half of its groups, without what could be taken for the reference."""
    pick = dice.pick
    groups, look_alikes = _distractors(description, look)
    drawn = [kept for group in groups if (kept := [each for each in map(pick, group) if each not in barred])]
    looks = [each for each in map(pick, [look_alikes] if look_alikes else []) if each not in barred]
    for _ in range(len(drawn) // 2 or len(drawn)):
        looks += drawn.pop(pick(range(len(drawn))))
    return looks
