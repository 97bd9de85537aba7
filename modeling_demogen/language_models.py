"""Someone else's language model: fetching, loading and adapting it. None of its own code is ever run."""

import inspect
import re
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.errors import GatedRepoError, HFValidationError
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from .checksum import verify_checksum
from .hub import SavedFiles, hub_reason
from .records import InputError, import_extra

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_FILES = ["*.json", "*.jinja", "merges.txt", "vocab.txt", "*.model", "*.spm"]
WEIGHTS = "model*.safetensors"

_STEMS = ("licen[cs]e", "notice", "copying", "use_policy")
# As patterns for the Hub, where case matters.
LICENCE_FILES = [f"{case}*" for stem in _STEMS for case in (stem, stem.upper(), stem.capitalize())]
_LARGEST_LICENCE = 1 << 20  # bytes


def fetch(source: str, wanted: list[str], revision: str | None = None) -> Path:
    """A folder as it is, or the `wanted` files of a model on the Hub. Offline, those that are cached."""
    path = Path(source)
    if path.is_dir():
        return path
    # "runs/typo" beside a folder "runs" is a mistyped path, and must not wait on the network.
    if path.exists() or path.is_absolute() or (len(path.parts) > 1 and path.parent.is_dir()):
        raise InputError(f"{source}: no such folder")
    try:
        return Path(
            huggingface_hub.snapshot_download(
                source, revision=revision, allow_patterns=wanted, ignore_patterns=["*/*"]
            )
        )
    except HFValidationError:
        raise InputError(f"{source}: no such folder") from None
    except GatedRepoError:
        raise InputError(
            f"{source} is gated: ask for access at https://huggingface.co/{source}, and then run "
            f"`hf auth login` or set HF_TOKEN. Or name an open model, such as {SMALL_MODEL}"
        ) from None
    except Exception as error:  # the client's errors, and its HTTP library's, share no narrower base
        # `from_pretrained` caches only what it reads. Whoever needs one of the other files will name it.
        if cached := getattr(error, "snapshot_path", None):
            return Path(cached)
        reason = f"{hub_reason(error, 'model').rstrip('.')}. Or name a folder that holds it"
    raise InputError(f"{source}: no such folder, and the Hub did not give it: {reason}")


def licence_files(folder: Path) -> dict[str, bytes]:
    """A link in a stranger's folder could publish any file of the user's, so only the Hub cache's count."""
    return {
        path.name: path.read_bytes()
        for path in sorted({path for pattern in LICENCE_FILES for path in folder.glob(pattern)})
        if path.is_file()
        and path.suffix.lower() in ("", ".md", ".txt", ".rst", ".pdf")
        and path.stat().st_size <= _LARGEST_LICENCE
        and (not path.is_symlink() or re.fullmatch(r"(\.\./)+blobs/\w+", path.readlink().as_posix()))
    }


def auto_class(config: Any) -> Any:
    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM


def load_tokenizer(folder: Path) -> Any:
    SavedFiles(folder, {}).check_redirects()
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def load_weights(folder: Path, dtype: torch.dtype, **options: Any) -> Any:
    for path in SavedFiles(folder, {}).check_model():
        verify_checksum(path)
    model, found = auto_class(AutoConfig.from_pretrained(folder, trust_remote_code=False)).from_pretrained(
        folder,
        dtype=dtype,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
        **options,
    )
    if found["missing_keys"]:
        raise InputError(f"damaged: its weights lack {min(found['missing_keys'])}")
    return model.eval()


def with_lora(model: Any, rank: int, alpha: int, dropout: float = 0.0, revision: str | None = None) -> Any:
    """`model`, frozen, with a new adapter on every linear layer but the head. The adapter is float32."""
    peft = import_extra("peft", "llm")
    config = peft.LoraConfig(
        task_type="SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM",
        r=rank,
        lora_alpha=alpha,
        lora_dropout=dropout,
        target_modules="all-linear",
    )
    return peft.get_peft_model(model, config, revision=revision)


def cache_name(model: Any) -> str:
    """transformers is renaming this argument, and a model ignores the name that it does not know."""
    known = inspect.signature(model.forward).parameters
    return next((name for name in ("cache", "cache_params") if name in known), "past_key_values")


def causal_inputs(model: Any, input_ids: Tensor, mask: Tensor, cache: Any) -> dict[str, Any]:
    """For the next `input_ids` of rows that are padded on the left. `mask` covers those and all before."""
    positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
    return {
        "input_ids": input_ids,
        "attention_mask": mask,
        "position_ids": positions,
        cache_name(model): cache,
        "use_cache": True,
    }
