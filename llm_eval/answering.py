"""A language model's answers to a data set's queries. Gold actions are read only after decoding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from demogen.llm_eval.chat import Chat
from demogen.llm_eval.decoding import answer_losses, decode, prefill
from demogen.llm_eval.examples import Prompt, Prompter
from modeling_demogen.records import Record

ROWS_IN_PART = 128


@dataclass(frozen=True)
class Answerer:
    """A language model, for the loop in `demogen.evaluation.loop`."""

    model: Any
    prompter: Prompter
    chat: Chat
    batch_size: int
    max_output_tokens: int

    @property
    def columns(self) -> list[str]:
        return [
            "id",
            "instruction",
            "state",
            "actions",
            *["supports"] * bool(self.prompter.settings.supports),
        ]

    @property
    def rows_in_part(self) -> int:
        return ROWS_IN_PART

    rows_in_lot = rows_in_part
    can_fork = False  # one model fills the memory

    def read(self, row: Record) -> tuple[int, tuple[Prompt, Record]]:
        prompt = self.prompter.prompt({name: value for name, value in row.items() if name != "actions"})
        return len(prompt.tokens), (prompt, row)

    def answer(self, queries: Sequence[tuple[Prompt, Record]]) -> list[Record]:
        return list(self._answer_batch(queries))

    def outcome(self, prediction: Record, row: Record) -> Record:
        """No row is refused: every prompt has been made once before the model was loaded."""
        return {
            "unparsed": not prediction["parsed"],
            "unfinished": prediction["parsed"] and not prediction["finished"],
            "without_supports": not prediction["supports"],
            "overflowed": prediction["dropped_supports"] > 0,
            "dropped_supports": prediction["dropped_supports"],
            "prompt_tokens": prediction["prompt_tokens"],
            "answer_tokens": prediction["gold_tokens"],
            "answer_loss": prediction["gold_loss"],
        }

    def _answer_batch(self, pairs: Sequence[tuple[Prompt, Record]]) -> Iterator[Record]:
        prompts = [prompt for prompt, _ in pairs]
        read = prefill(self.model, [prompt.tokens for prompt in prompts])
        written = decode(read, lambda number, tokens: self._is_done(prompts[number], tokens))
        # A gold answer that runs past the model's context is scored as far as the context goes.
        golds = [
            self.chat.answer(prompt.spelling.write(row["actions"]))[: self._room(prompt)]
            for prompt, row in pairs
        ]
        for (prompt, row), tokens, gold, loss in zip(
            pairs, written, golds, answer_losses(read, golds), strict=True
        ):
            ended = tokens[-1] in self.chat.stops
            text = self.chat.text(tokens[:-1] if ended else tokens)
            actions = prompt.spelling.read(text)
            if actions is None and not ended and prompt.spelling.could_continue(text):
                actions = prompt.spelling.read(" ".join(text.split()[:-1]))  # cut off within a word
            yield {
                **{name: row[name] for name in ("id", "instruction") if name in row},
                "text": text,
                "actions": actions or [],
                "parsed": actions is not None,
                "finished": ended and actions is not None,
                "supports": prompt.supports,
                "dropped_supports": prompt.dropped_supports,
                "prompt_tokens": len(prompt.tokens),
                "gold_tokens": len(gold),
                "gold_loss": loss,
            }

    def _room(self, prompt: Prompt) -> int | None:
        return self.prompter.context and self.prompter.context - len(prompt.tokens)

    def _is_done(self, prompt: Prompt, tokens: list[int]) -> bool:
        """An answer that can no longer parse is wrong however it goes on, so it is cut short."""
        return (
            tokens[-1] in self.chat.stops
            or len(tokens) in (self.max_output_tokens, self._room(prompt))
            or not prompt.spelling.could_continue(self.chat.text(tokens))
        )
