"""An adapter folded into its base model, which `transformers` then loads without peft."""

from pathlib import Path

import torch

from demogen.datasets_scripts.runtime.files import atomic
from demogen.llm_eval.adapter import Adapter, write_notes
from demogen.llm_eval.language_model import LanguageModel
from demogen.llm_eval.memory import require_memory, weight_bytes
from modeling_demogen.checksum import add_checksum
from modeling_demogen.hub import CARD
from modeling_demogen.records import InputError


def merge(
    base: LanguageModel,
    adapter: Adapter,
    out: Path,
    dtype: torch.dtype | None = None,
    four_bit: bool | None = None,
) -> None:
    """Without a `dtype`, the merged weights have that of the base model's files.

    An adapter that was trained on 4-bit weights has learned their rounding, so it is merged into those.
    """
    four_bit = adapter.is_four_bit if four_bit is None else four_bit
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise InputError(f"{out}: something is here already; choose another --out")
    dtype, cpu = dtype or base.config.dtype or torch.float32, torch.device("cpu")
    require_memory(base.name, weight_bytes(base.skeleton, dtype, False), cpu, "merge on a larger machine")
    model = base.load(dtype, cpu, four_bit)
    model = adapter.attach(base, model.dequantize() if four_bit else model).merge_and_unload(safe_merge=True)
    # Else `generate` might run on past the token that training put at the end of each answer.
    model.generation_config.eos_token_id = sorted(base.chat(None).stops)
    with atomic(out.resolve()) as scratch:
        model.save_pretrained(scratch, max_shard_size="5GB")  # a checksum takes a second copy of one shard
        for path in sorted(scratch.glob("*.safetensors")):
            add_checksum(path)
        base.tokenizer.save_pretrained(scratch)
        if adapter.notes:
            write_notes(scratch, adapter.notes, base.licence, merged=True)
        else:
            base.licence.save(scratch)
            (scratch / CARD).write_text(base.licence.on_card(""), encoding="utf-8")
