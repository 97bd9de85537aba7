"""Prompts and completions as a data set that other trainers read."""

from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from demogen.datasets_scripts.runtime.processes import progress
from demogen.datasets_scripts.storage import StoredDataset, finish_dataset, write_shard
from demogen.datasets_scripts.storage.output_folder import make_once
from demogen.llm_eval.chat import messages
from demogen.llm_eval.examples import Prompt, Prompter, describe_supports, settings_for, survey_answers
from demogen.llm_eval.language_model import LanguageModel
from demogen.llm_eval.settings import PromptSettings
from modeling_demogen.records import InputError, Record

FORMAT_VERSION = 1
_SHARD_ROWS = 8192


def export_prompts(
    data: StoredDataset,
    chosen: dict[str, list[int]],
    out: Path,
    settings: PromptSettings,
    base: LanguageModel | None = None,
    as_messages: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> StoredDataset:
    """Write the `chosen` rows of each split. With a `base` model they are fitted to it, and tokenised too."""
    if out.resolve() == data.folder.resolve():
        raise InputError(f"{out}: this is the data itself; choose another --out")
    settings = settings_for(data, settings)
    chat, context = (base.chat(settings.system, settings.chat), base.context) if base else (None, None)
    prompter = survey_answers(data, settings).make_prompter(settings, chat, context)
    about = {
        "prompts_format": FORMAT_VERSION,
        "data": data.content_hash,
        **describe_supports(data, settings),
        "prompt": asdict(settings)
        | {"rename": list(settings.rename), "labels": list(settings.labels)},  # as JSON will give it back
        "tokenizer": base and (base.folder.resolve().name if base.is_local else base.name),
        "messages": as_messages,
        "seed": seed,
        "rows": {split: len(numbers) for split, numbers in chosen.items()},
    }

    def write(folder: Path) -> None:
        with progress("prompts", total=sum(map(len, chosen.values())), unit="example", delay=2) as bar:
            for split, numbers in chosen.items():
                found = prompter.prompts(data, split, numbers, seed, training=split == "train")
                for index in range(-(-len(numbers) // _SHARD_ROWS)):
                    rows = [_row(*pair, prompter, as_messages) for pair in islice(found, _SHARD_ROWS)]
                    write_shard(folder, split, index, pa.Table.from_pylist(rows))
                    bar.update(len(rows))
        finish_dataset(
            folder, name=f"{data.name}-prompts", world=data.world, about=about, splits=list(chosen)
        )

    return make_once(out, about, write, overwrite=overwrite)


def _row(prompt: Prompt, row: Record, prompter: Prompter, as_messages: bool) -> Record:
    answer, system = prompt.spelling.write(row["actions"]), prompter.settings.system
    found: dict[str, Any] = {"id": row["id"]} if "id" in row else {}
    if as_messages:
        found |= {
            "prompt": messages(prompt.text, system),
            "completion": [{"role": "assistant", "content": answer}],
        }
    else:
        found |= {"prompt": f"{system}\n{prompt.text}" if system else prompt.text, "completion": f" {answer}"}
    if prompter.chat:
        tokens = prompter.chat.answer(answer)
        found["input_ids"] = prompt.tokens + tokens
        found["completion_mask"] = [0] * len(prompt.tokens) + [1] * len(tokens)
    return found | {"dropped_supports": prompt.dropped_supports}
