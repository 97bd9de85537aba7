"""A query's way from its draft to its record, which also says how far the answer can be trusted."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .analogy import DRAFT, Analogy, Ballot, as_text, as_tokens, hold_votes
from .configuration_demogen import SupportSettings
from .episodes import END, Episode
from .grounding import Grounded, Grounding, given_entity
from .modeling_parts import BootstrapModel, InContextModel
from .processing_demogen import DemoGenProcessor
from .records import InputError, Record
from .rules import BaseRule, rewritten
from .seq2seq import Seq2SeqModel
from .squares import are_familiar, is_well_formed, words_of
from .supports import Answer, Support, as_target, compose, continued, fit_context, probabilities, solutions

UNLIKE_TRAINING = "the instruction is unlike any in training, and no analogy reaches it"
ILL_FORMED = "the instruction is worded unlike any in training, so its analogy is a guess"
KEPT_BY_WARNING = 0.5  # of the confidence. Dev has too few faulty queries to measure it on.
LONG_SHARE = 0.5  # of the longest answer in training
SURE_DRAFT = 0.95  # its probability; a right one is usually far surer than one that was cut short
SUREST = 1e-6
DECIMALS = 4


class ParsedQuery(NamedTuple):
    instruction: Any  # as it was given
    query: Record  # as the models get it
    episode: Episode
    warnings: list[str]
    rules: list[BaseRule]
    has_unknown_words: bool = False  # which were corrected or left out


@dataclass
class Working:
    """A query on the way to its answer, which is the draft until something replaces it."""

    parsed: ParsedQuery
    draft: list[int]
    answer: Answer
    chance: float = 1.0  # of the answer, before calibration
    is_familiar: bool | None = None
    is_long: bool = False  # the bootstrap may have cut the draft to a length that it knows
    supports: list[Support] = field(default_factory=list)
    used: int = 0  # of the supports; the rest did not fit
    analogy: Analogy | None = None
    is_unreached: bool = False  # it needed an analogy, and had none
    grounded: Grounded | None = None

    @property
    def is_trusted(self) -> bool:
        return bool(self.is_familiar) and not self.is_long

    @property
    def source(self) -> str:
        return "draft" if self.answer.is_draft else "icl"

    @property
    def log_odds(self) -> float:
        """Before calibration. Every answer rests on the reader's choice of referent, so that counts too."""
        chance = self.chance * (self.grounded.certainty if self.grounded else 1.0)
        chance = min(max(chance, SUREST), 1 - SUREST)
        return math.log(chance / (1 - chance))

    def with_supports(self, *first: Episode) -> Episode:
        return replace(self.parsed.episode, supports=(*first, *(one.episode for one in self.supports)))

    def actions(self, processor: DemoGenProcessor, bootstrap: BootstrapModel) -> list[str]:
        def finish(start: list[str]) -> list[str]:
            if not set(start) <= set(processor.symbols):
                return start
            tokens = continued(bootstrap, self.parsed.episode, processor.encode_actions(start)[:-1])
            return processor.decode_actions(tokens)

        return rewritten(processor.decode_actions(self.answer.tokens), self.parsed.rules, finish)


def draft(parsed: Sequence[ParsedQuery], bootstrap: BootstrapModel) -> list[Working]:
    drafts = solutions(bootstrap, [each.episode for each in parsed])
    return [
        Working(each, tokens, Answer(tokens, is_draft=True), chance)
        for each, (tokens, chance) in zip(parsed, drafts, strict=True)
    ]


def judge_drafts(work: Sequence[Working], bootstrap: BootstrapModel) -> None:
    familiar = are_familiar(bootstrap, [each.parsed.episode for each in work])
    for each, is_familiar in zip(work, familiar, strict=True):
        each.is_familiar = is_familiar
        if longest := bootstrap.config.longest_answer:
            length = len(as_text(each.draft, bootstrap.config.max_run))
            each.is_long = length >= LONG_SHARE * longest and each.chance < SURE_DRAFT


def ground(
    work: Sequence[Working], grounding: Grounding, processor: DemoGenProcessor, bootstrap: BootstrapModel
) -> None:
    checked = grounding.check([each.parsed.episode for each in work], processor, bootstrap)
    for each, grounded in zip(work, checked, strict=True):
        each.grounded = grounded


def answer_by_analogy(
    work: Sequence[Working], composer: InContextModel, bootstrap: BootstrapModel, with_drafts: bool
) -> None:
    """A trusted draft stands. Without drafts, all are composed, and no square means no action."""
    max_run = composer.config.max_run
    composed = [each for each in work if not (with_drafts and each.is_trusted)]
    for each in work:
        each.used = len(each.supports)
    drafts = [Ballot(DRAFT, as_text(each.draft, max_run), each.chance * with_drafts) for each in composed]
    votes = hold_votes(composer, bootstrap, [each.with_supports() for each in composed], drafts)
    for each, analogy in zip(composed, votes, strict=True):
        each.analogy, each.is_unreached = analogy, analogy is None and not (with_drafts and each.is_familiar)
        if analogy is not None:
            each.answer = Answer(as_tokens(analogy.votes[0][0], max_run), is_draft=False)
            each.chance = analogy.chance
        elif not with_drafts:
            each.answer, each.chance = Answer([END], is_draft=False), 0.0


def answer_in_context(work: Sequence[Working], model: InContextModel, settings: SupportSettings) -> None:
    """The model reads all the supports at once, as in the paper, after the draft if the settings show it."""
    episodes = []
    for each in work:
        own = replace(each.parsed.episode, target=as_target(each.draft, model.config.max_run))
        episodes.append(fit_context(each.with_supports(*[own] * settings.draft), model.config))
    answers = compose(model, episodes, model.config.veto_limit if settings.draft and settings.veto else None)
    for each, episode, answer in zip(work, episodes, answers, strict=True):
        each.answer, each.used = answer, max(0, len(episode.supports) - settings.draft)
    rated = [i for i, each in enumerate(work) if each.grounded is not None and not each.answer.is_draft]
    chances = _chances(model, [episodes[i] for i in rated], [answers[i].tokens for i in rated])
    for i, chance in zip(rated, chances, strict=True):
        work[i].chance = chance


def _chances(model: Seq2SeqModel, episodes: Sequence[Episode], answers: Sequence[list[int]]) -> list[float]:
    """The model's probability for each of its answers, and 0 for one that never ended."""
    ended = [i for i, tokens in enumerate(answers) if tokens[-1] == END]
    found = probabilities(model, [replace(episodes[i], target=np.array(answers[i])) for i in ended])
    by_place = dict(zip(ended, found, strict=True))
    return [by_place.get(i, 0.0) for i in range(len(answers))]


def as_record(work: Working, processor: DemoGenProcessor, bootstrap: BootstrapModel) -> Record:
    parsed = work.parsed
    record = {
        **({"id": parsed.query["id"]} if "id" in parsed.query else {}),
        "instruction": parsed.instruction,
        "actions": work.actions(processor, bootstrap),
        # A record must stay fit for JSON, which a picture is not.
        "supports": [
            {name: value for name, value in support.record.items() if name != "image"}
            for support in work.supports[: work.used]
        ],
        "draft": processor.decode_actions(work.draft),
        "answered_by": work.source,
        "dropped_supports": len(work.supports) - work.used,
        "finished": (work.draft if work.answer.is_draft else work.answer.tokens)[-1] == END,
        **({"rules": [rule.describe() for rule in parsed.rules]} if parsed.rules else {}),
        **({"warnings": parsed.warnings} if parsed.warnings else {}),
    }
    if work.is_familiar is not None:
        record |= {"familiar": work.is_familiar, "analogy": work.analogy and work.analogy.describe(processor)}
    return record


def doubts_of(
    work: Working,
    processor: DemoGenProcessor,
    bootstrap: BootstrapModel,
    calibration: Mapping[str, Sequence[float]],
) -> Record:
    """A record's `referent`, `confidence` and `warnings`, if its bundle has learned to give them."""
    if work.grounded is None:
        return {}
    parsed, row = work.parsed, work.grounded.referent
    warnings = [*parsed.warnings, *work.grounded.warnings]
    wordings = [words_of(parsed.episode)]
    with suppress(InputError):  # a taught phrase can be judged in its place only if training had its words
        wordings += [tuple(processor.encode_words(parsed.instruction).tolist())] * bool(parsed.rules)
    if work.is_unreached or not all(is_well_formed(words, bootstrap) for words in wordings):
        warnings.append(UNLIKE_TRAINING if work.analogy is None else ILL_FORMED)
    slope, offset = calibration.get(work.source, (1.0, 0.0))
    calibrated = (1 + math.tanh((slope * work.log_odds + offset) / 2)) / 2
    return {
        "referent": None if row is None else given_entity(parsed.query, parsed.episode, row, processor),
        "confidence": round(calibrated * KEPT_BY_WARNING ** len(warnings), DECIMALS),
        "warnings": warnings,
    }


def refuse_warned(record: Record) -> None:
    """What `strict` does."""
    if record.get("warnings"):
        raise InputError(f"strict mode refuses an answer with a warning: {'; '.join(record['warnings'])}")
