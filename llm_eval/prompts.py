"""A query and its supports as text, after the paper's Figure 9."""

from collections.abc import Sequence

from demogen.llm_eval.settings import PromptSettings
from demogen.llm_eval.spelling import Spelling
from modeling_demogen.records import POSITION, Entity, Record, clean_instruction, clean_state

_LAYOUTS = {"figure-9": ("Input: {}\nOutput: {}", "Query Input: {}\nOutput:"), "lines": ("{}: {}", "{}:")}
_BARE = ("color", "shape")  # their values speak for themselves
_LETTERS = {"direction": "d", "size": "s", "column": "x", "row": "y"}


def state_text(state: object, short: bool = False) -> str:
    """The agent, and then the others by cell. A file's own order may give the target away."""
    entities = clean_state(state)
    agents = int(bool(entities) and any(name in entities[0] for name in POSITION))
    described = [([e.get(name, -1) for name in POSITION], _entity_text(e, short)) for e in entities]
    return ", ".join(text for _, text in [*described[:agents], *sorted(described[agents:])])


def _entity_text(entity: Entity, short: bool) -> str:
    parts = [str(entity[name]) for name in _BARE if name in entity]
    parts += [f"{name}: {entity[name]}" for name in sorted(entity.keys() - {*_BARE, *_LETTERS})]
    for name, letter in _LETTERS.items():
        if (value := entity.get(name)) is None:
            continue
        if not short:
            parts.append(f"{letter}: {value}")
        else:
            parts.append(value if isinstance(value, str) else f"{letter}{value}")
    return " ".join(parts)


def prompt_text(
    query: Record, supports: Sequence[Record], spelling: Spelling, settings: PromptSettings
) -> str:
    """`supports` come best first, and are written best last. A state holds until the next is written."""
    lines = [settings.preamble] if supports and settings.preamble else []
    current = ""
    demonstration, question = _LAYOUTS[settings.layout]

    def enter(state: object) -> None:
        nonlocal current
        if settings.state != "none" and (text := state_text(state, settings.state == "short")) != current:
            lines.append(f"State: {text or 'empty'}")
            current = text

    for support in reversed(supports):
        enter(query.get("state") if support.get("state") is None else support["state"])
        instruction, actions = clean_instruction(support["instruction"]), spelling.write(support["actions"])
        lines.append(demonstration.format(instruction, actions))
    enter(query.get("state"))
    return "\n".join([*lines, question.format(clean_instruction(query["instruction"]))])
