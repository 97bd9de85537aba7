"""A query and its supports as text, after the paper's Figure 9."""

from collections.abc import Sequence

from demogen.llm_eval.settings import PromptSettings
from demogen.llm_eval.spelling import Spelling
from modeling_demogen.records import Record, check_instruction, clean_instruction
from modeling_demogen.state_text import state_text

_LAYOUTS = {"figure-9": ("Input: {}\nOutput: {}", "Query Input: {}\nOutput:"), "lines": ("{}: {}", "{}:")}


def prompt_text(
    query: Record, supports: Sequence[Record], spelling: Spelling, settings: PromptSettings
) -> str:
    """`supports` come best first, and are written best last. A state holds until the next is written."""
    lines = [settings.preamble] if supports and settings.preamble else []
    current = ""
    demonstration, question = _LAYOUTS[settings.layout]
    spelt, labels = check_instruction if settings.verbatim else clean_instruction, settings.labelled()

    def enter(state: object) -> None:
        nonlocal current
        if settings.state == "none":
            return
        if (text := state_text(state, labels, settings.state == "short", settings.verbatim)) != current:
            lines.append(f"State: {text or 'empty'}")
            current = text

    for support in reversed(supports):
        enter(query.get("state") if support.get("state") is None else support["state"])
        instruction, actions = spelt(support["instruction"]), spelling.write(support["actions"])
        lines.append(demonstration.format(instruction, actions))
    enter(query.get("state"))
    return "\n".join([*lines, question.format(spelt(query["instruction"]))])
