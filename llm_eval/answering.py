"""A language model's answers to a data set's queries. Gold actions are read only after decoding."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object

from demogen.datasets_scripts.runtime.files import atomic
from demogen.datasets_scripts.runtime.processes import processes
from demogen.datasets_scripts.storage import StoredDataset
from demogen.llm_eval.chat import Chat
from demogen.llm_eval.decoding import answer_losses, decode, prefill
from demogen.llm_eval.examples import Prompt, Prompter
from modeling_demogen.records import InputError, Record

ROWS_IN_PART = 128  # the unit of saving and resuming


@dataclass(frozen=True)
class Answerer:
    model: Any
    prompter: Prompter
    chat: Chat
    batch_size: int
    max_output_tokens: int

    def predictions(
        self, data: StoredDataset, split: str, numbers: Sequence[int], folder: Path | None, bar: Any
    ) -> Iterator[Record]:
        """One for each row, in order. Those in `folder` are read, and the others are saved there."""
        for start in range(0, len(numbers), ROWS_IN_PART):
            part = numbers[start : start + ROWS_IN_PART]
            path = folder and folder / f"{split}-{start // ROWS_IN_PART:05d}.jsonl"
            if path and path.exists():
                found = _read_part(path, part)
                bar.update(len(part))
            else:
                found = self._answer_part(list(self.prompter.prompts(data, split, part)), part, bar)
                if path and processes().is_main_process:
                    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as lines:
                        lines.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in found)
            yield from found

    def _answer_part(
        self, pairs: list[tuple[Prompt, Record]], numbers: Sequence[int], bar: Any
    ) -> list[Record]:
        """Prompts of like length share a batch, and processes take whole batches in turn."""
        state, before = processes(), bar.n
        order = sorted(range(len(pairs)), key=lambda place: len(pairs[place][0].tokens))
        mine: list[tuple[int, Record]] = []
        for start in range(0, len(order), self.batch_size)[state.process_index :: state.num_processes]:
            places = order[start : start + self.batch_size]
            mine += zip(places, self._answer_batch([pairs[place] for place in places]), strict=True)
            bar.update(before + start + len(places) - bar.n)
        bar.update(before + len(pairs) - bar.n)
        found = dict(gather_object(mine))
        return [{"row": number, **found[place]} for place, number in enumerate(numbers)]

    def _answer_batch(self, pairs: list[tuple[Prompt, Record]]) -> Iterator[Record]:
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
                "state": row.get("state"),
                "gold_actions": row["actions"],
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


def _read_part(path: Path, numbers: Sequence[int]) -> list[Record]:
    try:
        found = [json.loads(line) for line in path.read_bytes().splitlines()]
        if [record["row"] for record in found] == list(numbers):
            return found
    except (KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{path}: damaged; delete it, and repeat this command")
