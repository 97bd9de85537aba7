"""A data set's rows as prompts that fit, and as training examples."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from demogen.datasets_scripts.storage import StoredDataset
from demogen.llm_eval.chat import Chat
from demogen.llm_eval.prompts import prompt_text
from demogen.llm_eval.settings import PromptSettings
from demogen.llm_eval.spelling import Spelling, TextSpelling
from modeling_demogen.records import InputError, Record, located

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: list[int]
    supports: list[Record]  # those shown, best first
    dropped_supports: int
    spelling: Spelling


@dataclass(frozen=True)
class Example:
    tokens: np.ndarray  # the prompt, the answer and its end token
    target_length: int  # of the last two
    dropped_supports: int = 0


@dataclass(frozen=True)
class Prompter:
    """Without a `chat` there are no tokens, and so no limit. `context` is the model's, where it has one."""

    settings: PromptSettings
    spelling: Spelling
    chat: Chat | None = None
    context: int | None = None
    answer_room: int = 0  # kept free in the context, whatever the query's own answer is

    def prompt(self, row: Record, random: np.random.Generator | None = None) -> Prompt:
        """The row's actions are not read. `random` is given in training, where names may be permuted."""
        offered = (row.get("supports") or [])[: self.settings.supports]
        plain = self.spelling.including(action for support in offered for action in support["actions"])
        permuted = plain.permuted(random) if random and self.settings.permute_actions else plain
        limit = min(self.settings.max_tokens, self.context - self.answer_room if self.context else np.inf)
        for kept in range(len(offered), -1, -1):
            spelling = permuted if kept else plain  # only a support can show what the names mean
            text = prompt_text(row, offered[:kept], spelling, self.settings)
            tokens = self.chat.prompt(text) if self.chat else []
            if len(tokens) <= limit:
                return Prompt(text, tokens, offered[:kept], len(offered) - kept, spelling)
        remedy = "raise --prompt.max-tokens" if limit == self.settings.max_tokens else "use another model"
        raise InputError(
            f"the query alone takes {len(tokens)} tokens, and there is room for {max(limit, 0)}; "
            f"{remedy}, or try --prompt.state short"
        )

    def prompts(
        self, data: StoredDataset, split: str, numbers: Sequence[int], seed: int = 0, training: bool = False
    ) -> Iterator[tuple[Prompt, Record]]:
        """Each row's prompt, and the row. Annotations are not even read."""
        wanted = ["id", "instruction", "state", "actions", *["supports"] * bool(self.settings.supports)]
        columns = [name for name in wanted if name in data.schema.names]
        for start in range(0, len(numbers), _ROWS_AT_ONCE):
            part = numbers[start : start + _ROWS_AT_ONCE]
            for number, row in zip(part, data.take(split, part, columns).to_pylist(), strict=True):
                query = {name: value for name, value in row.items() if name != "actions"}
                with located(f"{data.folder}, split {split}, row {number + 1}"):
                    prompt = self.prompt(query, np.random.default_rng([seed, number]) if training else None)
                yield prompt, row


def make_example(prompt: Prompt, actions: Sequence[str], chat: Chat) -> Example:
    answer = chat.answer(prompt.spelling.write(actions))
    return Example(np.array(prompt.tokens + answer, np.int32), len(answer), prompt.dropped_supports)


@dataclass(frozen=True)
class Answers:
    """What training data says of answers in general. Nothing here comes from a test split."""

    symbols: list[str]  # none if answers are text, whose words are no closed set and may be private
    longest: int  # in actions, or for text in bytes

    def make_prompter(self, settings: PromptSettings, chat: Chat | None, context: int | None) -> Prompter:
        spelling = (
            Spelling(self.symbols, settings.renamed(), settings.repeats) if self.symbols else TextSpelling()
        )
        room = self.longest_tokens(spelling, chat) if chat else 0
        # The bound is loose, so it may not crowd the prompt out of a small context.
        return Prompter(settings, spelling, chat, context, min(room, (context or 0) // 2))

    def longest_tokens(self, spelling: Spelling, chat: Chat) -> int:
        """A bound: the longest answer, were it all of the action that takes the most tokens."""
        uncounted = (" ".join([spelling.write([symbol])] * self.longest) for symbol in self.symbols)
        return max((len(chat.answer(text)) for text in uncounted), default=self.longest + 2)


def survey_answers(data: StoredDataset, settings: PromptSettings, known: Iterable[Answers] = ()) -> Answers:
    """From the train split and from what is `known`. With neither, the supports must serve."""
    found = list(known)
    is_text = data.separator == " " and data.world is None and not settings.respells_actions
    is_text = not found[0].symbols if found else is_text
    columns: Iterable[Any] = ()
    if "train" in data.sizes:
        columns = (table["actions"] for table in data.tables("train", ["actions"]))
    elif not found and "supports" in data.schema.names:
        tables = (table for split in data.sizes for table in data.tables(split, ["supports"]))
        columns = (pc.struct_field(pc.list_flatten(table["supports"]), "actions") for table in tables)
    for column in columns:
        lengths = pc.binary_length(pc.binary_join(column, " ")) if is_text else pc.list_value_length(column)
        words = [] if is_text else pc.unique(pc.list_flatten(column)).to_pylist()
        found.append(Answers(words, pc.max(lengths).as_py() or 0))
    symbols = sorted({symbol for each in found for symbol in each.symbols})
    if not (found if is_text else symbols):
        raise InputError(f"{data.folder}: there is no train split to learn the actions' names from")
    return Answers(symbols, max(each.longest for each in found))


def settings_for(data: StoredDataset, settings: PromptSettings) -> PromptSettings:
    """The settings as they will act: data without supports gives the no-support baseline."""
    if "image" in data.schema.names and "state" not in data.schema.names and settings.state != "none":
        raise InputError(f"{data.folder}: its states are pictures, which a prompt cannot hold")
    return settings if "supports" in data.schema.names else replace(settings, supports=0)


def describe_supports(data: StoredDataset, settings: PromptSettings) -> dict[str, Any]:
    """Where the shown supports come from, and the warnings that any figure from them must carry."""
    if not settings_for(data, settings).supports:
        return {"strategy": "none", "oracle": False, "leaks": []}
    about = {"strategy": "given", "oracle": False, "leaks": []}
    return {name: data.about.get(name, default) for name, default in about.items()}
