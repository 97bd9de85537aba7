"""Queries with their answers and supports as SVG, after the paper's Figure 11."""

import itertools
import unicodedata
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from demogen.analyses.descriptions import cell, verdict
from demogen.datasets_scripts.worlds import ORIGINAL_INSTRUCTION, WORLDS, World, grid, wording
from demogen.report.boards import Board, cell_of, is_placed
from demogen.report.scene import describe, scene
from demogen.report.templates import render
from modeling_demogen.records import Entity, InputError, Record, clean_entity, clean_instruction, clean_state

WIDTH = 900
MOST_SUPPORTS = 16
MOST_ENTITIES = 24
MOST_SQUARES = 4
MOST_VOTES = 4
MOST_NODES = 40

_MARGIN, _GRID, _SMALL_GRID, _GAP, _TAG = 20, 264, 72, 24, 100
# For each style: a line's height, and a generous width for one character. SVG wraps no text by itself.
_STYLES = {"title": (24, 11.0), "text": (18, 7.6), "code": (16, 7.25), "note": (17, 6.8)}
_MOST_LINES = 8
_LONGEST_BLOCK = 8
_INDENT, _DEEPEST = 18, 20
_MINUS = "\N{MINUS SIGN}"


@dataclass
class _Card:
    """Parts with their places. `y` is where the next line goes."""

    y: float = _MARGIN
    texts: list[dict[str, Any]] = field(default_factory=list)
    tags: list[dict[str, Any]] = field(default_factory=list)
    scenes: list[dict[str, Any]] = field(default_factory=list)
    branches: list[dict[str, float]] = field(default_factory=list)
    separator: str | None = None

    def spell(self, actions: Sequence[str]) -> str:
        return spell(actions) if self.separator is None or not actions else self.separator.join(actions)

    def write(self, text: str, style: str, x: float, right: float = WIDTH - _MARGIN) -> None:
        height, advance = _STYLES[style]
        is_list = style == "code" and self.separator is None
        for line in _wrap(text, int((right - x) / advance), ", " if is_list else " "):
            self.y += height
            self.texts.append({"x": x, "y": self.y - 4, "style": style, "text": line})

    def tag(self, text: str, colour: str, x: float) -> None:
        self.tags.append({"x": x, "y": self.y, "text": text, "colour": colour})

    def row(self, tag: str, colour: str, text: str, style: str, x: float) -> None:
        self.tag(tag, colour, x)
        self.y += 2
        self.write(text, style, x + _TAG)
        self.y += 6

    def place(self, shapes: dict[str, Any], x: float, size: float) -> float:
        """Put a grid's corner at (x, y), and return its bottom."""
        scale = size / max(shapes["rows"], shapes["columns"])
        self.scenes.append(shapes | {"x": x, "y": self.y, "scale": scale})
        return self.y + scale * shapes["rows"]


def draw(predictions: Sequence[Record], board: Board, caption: str = "") -> Markup:
    """One SVG with a card for each prediction. Each needs its `state`, and may have `gold_actions`."""
    cards = [_card(prediction, board, caption) for prediction in predictions]
    tops = list(itertools.accumulate((card.y + _MARGIN + 12 for card in cards), initial=0.0))
    return render(
        "drawing.svg.jinja",
        width=WIDTH,
        height=max(tops[-1] - 12, 1),
        margin=_MARGIN,
        cards=list(zip(tops, cards, strict=False)),
        title="; ".join(prediction["instruction"] for prediction in predictions[:3]),
    )


def _card(prediction: Record, board: Board, caption: str) -> _Card:
    state, instruction = [], ""
    with suppress(InputError) if "error" in prediction else nullcontext():  # it may be why it was refused
        instruction, state = (
            clean_instruction(prediction["instruction"]),
            clean_state(prediction.get("state")),
        )
    referent = prediction.get("referent") and clean_entity(prediction["referent"])
    query: Record = prediction | {"instruction": instruction, "state": state, "referent": referent}
    if query["actions"] is None:  # refused
        query["actions"] = query.get("draft") or []
    card = _Card(separator=board.separator)
    card.write(prediction["instruction"], "title", _MARGIN)
    card.write(caption, "note", _MARGIN)
    top = card.y = card.y + 10
    _state(card, query, board)
    bottom, card.y = card.y, top
    x = _MARGIN + (_GRID + _GAP if state else 0)
    if "error" in query:
        card.row("refused", "wrong", query["error"], "text", x)
        card.write(f"Expected: {card.spell(query['gold_actions'])}", "code", x + _TAG)
    else:
        _doubts(card, query, x)
        _answers(card, query, board, x)
        _derivation(card, query, x)
        _analogy(card, query, x)
        _supports(card, query, board, x)
    card.y = max(card.y, bottom)
    return card


def _state(card: _Card, query: Record, board: Board) -> None:
    state, right = query["state"], _MARGIN + _GRID
    shapes = scene(state, query["actions"], board)
    if shapes is not None:
        target, referent = _target(query, board), query["referent"]
        marked = cell_of(referent) if referent and is_placed(referent) else None
        card.y = card.place(shapes | {"target": target, "referent": marked}, _MARGIN, _GRID) + 8
        key = ["Triangle: the agent.", *["Shaded cell: the target."] * bool(target)]
        if marked:
            key.append("Pink frame: the model's referent.")
        if shapes["boxes"]:
            key.append("Outlines: boxes.")
        if shapes["walked"]:
            key.append("Line: the answer's walk." if board.world else "Line: the answer's inferred path.")
        if shapes["moved"]:
            key.append("Dashes: where it moves the object.")
        for line in key:
            card.write(line, "note", _MARGIN, right)
    if not board.world:
        for number, entity in enumerate(state[:MOST_ENTITIES], int(shapes is None)):
            mark = " (the referent)" * (entity == query["referent"])
            card.write(f"{number or 'Agent'}: {describe(entity) or '-'}{mark}", "note", _MARGIN, right)
        if len(state) > MOST_ENTITIES:
            card.write(f"and {len(state) - MOST_ENTITIES} more", "note", _MARGIN, right)


def _rules(state: Sequence[Entity], board: Board) -> World | None:
    """A bundle also answers states that are short of an attribute, and the rules cannot judge those."""
    is_whole = (
        bool(state)
        and all(map(is_placed, state))
        and state[0].get("direction") in grid.HEADINGS
        and all({"shape", "color", "size"} <= thing.keys() for thing in state[1:])
    )
    return WORLDS[board.world] if board.world and is_whole else None


def _target(query: Record, board: Board) -> grid.Cell | None:
    world = _rules(query["state"], board)
    if world is None or not world.accepts(wording(query)):
        return None
    target = world.referent(world.parse(wording(query)), query["state"])
    return None if target is None else cell(target)


def _doubts(card: _Card, query: Record, x: float) -> None:
    facts = []
    if query.get("familiar") is not None:
        facts.append("Familiar instruction." if query["familiar"] else "Unfamiliar instruction.")
    if query.get("confidence") is not None:
        facts.append(f"Confidence {query['confidence']:.2f}.")
    if query["referent"]:
        facts.append(
            f"Referent: {', '.join(f'{name} {value}' for name, value in query['referent'].items())}."
        )
    if facts:
        card.write(" ".join(facts), "note", x)
        card.y += 8
    if query.get("refusal"):
        card.row("refused", "wrong", query["refusal"], "text", x)
    for warning in query.get("warnings") or ():
        card.row("warning", "irrelevant", warning, "text", x)


def _answers(card: _Card, query: Record, board: Board, x: float) -> None:
    expected = query.get("gold_actions")
    if expected is None and (world := _rules(query["state"], board)):
        expected = world.solve(wording(query), query["state"])

    def row(name: str, actions: list[str], is_judged: bool = True, is_finished: bool = True) -> None:
        if expected is not None and is_judged:
            is_right = is_finished and actions == expected
            card.tag("correct" if is_right else "wrong", "valid" if is_right else "wrong", x)
        indent = x if expected is None else x + _TAG
        card.write(name, "text", indent)
        card.write(card.spell(actions), "code", indent)
        card.y += 8

    is_draft, is_finished = query.get("answered_by", "draft") == "draft", query["finished"]
    composed = "Answer, by analogy" if query.get("analogy") else "Answer, composed from the supports"
    if query.get("derivation"):
        composed = "Answer, by taking the instruction apart"
    solver = "bootstrap" if board.separator is None else "solver"
    name = f"Answer, from the {solver}" if is_draft else composed
    row(name + ", unfinished" * (not is_finished), query["actions"], is_finished=is_finished)
    if query.get("draft") not in (None, query["actions"]):
        row(f"The {solver} alone", query["draft"])
    if expected is not None and expected != query["actions"]:
        row("Expected", expected, is_judged=False)


def _derivation(card: _Card, query: Record, x: float) -> None:
    """A tree, in which each piece of the instruction stands under the piece that it is part of."""
    if not query.get("derivation"):
        return
    card.y += 4
    card.write("The derivation: each piece of the instruction, its rule and its answer", "note", x)
    card.y += 6
    waiting: list[tuple[Record, int, float | None]] = [(query["derivation"], 0, None)]
    for _ in range(MOST_NODES):
        if not waiting:
            return
        node, depth, above = waiting.pop()
        left, top = x + _INDENT * min(depth, _DEEPEST), card.y
        if above is not None:
            card.branches.append({"x": left - _INDENT + 4, "top": above, "y": top + 10, "right": left - 4})
        card.write(node["instruction"], "text", left)
        if node["parts"]:
            card.write(node.get("rule") or "", "note", left)
        card.write(card.spell(node["actions"]), "code", left)
        card.y += 4
        waiting += [(part, depth + 1, card.y) for part in reversed(node["parts"])]
    if waiting:
        card.write("and more pieces", "note", x)


def _analogy(card: _Card, query: Record, x: float) -> None:
    """Supports are named by their numbers, from 1, and by their instructions, since not all are listed."""
    if not query.get("analogy"):
        return
    votes, squares = query["analogy"]["votes"], query["analogy"]["squares"]
    card.y += 4
    card.write(f"The vote of {len(squares)} {'analogy' if len(squares) == 1 else 'analogies'}", "note", x)
    card.y += 6
    for vote in votes[:MOST_VOTES]:
        card.row(f"{vote['share']:.0%}", "vote", card.spell(vote["actions"]), "code", x)
    if len(votes) > MOST_VOTES:
        card.write(f"and {len(votes) - MOST_VOTES} more", "note", x)
    card.y += 4
    card.write(
        "Each analogy: two supports one change from the query, less the one with both changes", "note", x
    )
    card.y += 6
    for square in squares[:MOST_SQUARES]:
        first, second, far = (index + 1 for index in square["supports"])
        card.tag(f"{first} + {second} {_MINUS} {far}", "unanswerable", x)
        for sign, index in zip(("", "+ ", f"{_MINUS} "), square["supports"], strict=True):
            card.write(sign + query["supports"][index]["instruction"], "text", x + _TAG)
        card.write(f"= {card.spell(square['actions'])}", "code", x + _TAG)
        card.y += 8
    if len(squares) > MOST_SQUARES:
        card.write(f"and {len(squares) - MOST_SQUARES} more", "note", x)


def _supports(card: _Card, query: Record, board: Board, x: float) -> None:
    supports = query.get("supports") or []
    if pieces := _pieces(query.get("derivation")):  # the tree has shown them
        supports = [support for support in supports if support["instruction"] not in pieces]
        if not supports:
            return
    card.y += 4
    none = "No supports were needed" if query.get("familiar") else "No supports"
    card.write("Supports, best first" if supports else none, "note", x)
    card.y += 6
    for number, support in enumerate(supports[:MOST_SUPPORTS], 1):
        state = query["state"] if support.get("state") is None else clean_state(support["state"])
        is_elsewhere = state != query["state"]
        indent, right, bottom = x, WIDTH - _MARGIN, card.y
        # The rules cannot read a paraphrase, and supports come without an original wording.
        if (
            not query.get(ORIGINAL_INSTRUCTION)
            and _rules(query["state"], board)
            and (world := _rules(state, board))
        ):
            judged = verdict(support | {"state": state}, query, world)
            card.tag(judged, judged, x)
            indent += _TAG
        shapes = scene(state, support["actions"], board) if is_elsewhere else None
        if shapes is not None:
            bottom = card.place(shapes, right - _SMALL_GRID, _SMALL_GRID)
            right -= _SMALL_GRID + 8
        label = f"{number}. " if query.get("analogy") else ""
        card.write(label + support["instruction"], "text", indent, right)
        card.write(card.spell(support["actions"]), "code", indent, right)
        if is_elsewhere and not board.world:
            card.write(f"In another state: {'; '.join(map(describe, state))}", "note", indent, right)
        card.y = max(card.y, bottom) + 6
    if len(supports) > MOST_SUPPORTS:
        card.write(f"and {len(supports) - MOST_SUPPORTS} more", "note", x)


def _pieces(derivation: Record | None) -> set[str]:
    nodes = [derivation] if derivation else []
    for node in nodes:
        nodes += node["parts"]
    return {node["instruction"] for node in nodes}


def spell(actions: Sequence[str]) -> str:
    """Actions with their repeats counted: runs of one symbol, and then blocks of runs."""
    runs = [_times(symbol, len(list(run))) for symbol, run in itertools.groupby(actions)]
    parts, start = [], 0
    while start < len(runs):
        size, repeats = 1, 1
        for tried in range(2, _LONGEST_BLOCK + 1):
            block, count = runs[start : start + tried], 1
            while runs[start + count * tried : start + (count + 1) * tried] == block:
                count += 1
            if count > 1 and count * tried > size * repeats:
                size, repeats = tried, count
        text = ", ".join(runs[start : start + size])
        parts.append(_times(f"({text})", repeats) if repeats > 1 else text)
        start += size * repeats
    return ", ".join(parts) or "(no actions)"


def _times(text: str, count: int) -> str:
    return text if count == 1 else f"{text}\N{MULTIPLICATION SIGN}{count}"


def _wrap(text: str, columns: int, separator: str) -> list[str]:
    """Break after `separator` where there is one. `textwrap` would count a wide character as one column."""
    lines: list[str] = []
    text = " ".join(text.split())
    while text and len(lines) < _MOST_LINES:
        widths = (2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text[:columns])
        end = sum(total <= columns for total in itertools.accumulate(widths))
        if end < len(text) and (found := text.rfind(separator, 0, end + 1)) > 0:
            end = found + len(separator) - 1
        lines.append(text[:end])
        text = text[end:].lstrip()
    if text:
        lines[-1] += " \N{HORIZONTAL ELLIPSIS}"
    return lines
