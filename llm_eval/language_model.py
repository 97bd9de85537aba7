"""A pretrained language model. Its small files come first, so that mistakes show before a long download."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoConfig, BitsAndBytesConfig
from transformers.utils import CONFIG_NAME, GENERATION_CONFIG_NAME

from demogen.datasets_scripts.runtime.processes import processes, say
from demogen.llm_eval.chat import Chat
from demogen.llm_eval.licence import Licence
from demogen.llm_eval.memory import weight_bytes
from modeling_demogen.checksum import verify_checksum
from modeling_demogen.hub import CARD, SavedFiles
from modeling_demogen.language_models import (
    LICENCE_FILES,
    SMALL_FILES,
    WEIGHTS,
    auto_class,
    fetch,
    load_tokenizer,
    load_weights,
)
from modeling_demogen.records import InputError, import_extra, located

ADAPTER_CONFIG = "adapter_config.json"

_BLOCKS, _BLOCK_BYTES = 1024, 4096


def compute_dtype() -> torch.dtype:
    """bfloat16 on a GPU that has it. Most CPUs only emulate it, several times slower than float32."""
    is_native = processes().device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if is_native else torch.float32


@dataclass(frozen=True)
class LanguageModel:
    name: str  # the Hub id, or the folder's absolute path
    folder: Path
    config: Any
    tokenizer: Any
    skeleton: Any  # the model, without storage
    stops: tuple[int, ...]

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_absolute()

    @property
    def is_causal(self) -> bool:
        return not self.config.is_encoder_decoder

    @property
    def revision(self) -> str | None:
        return None if self.is_local else self.folder.name

    @property
    def context(self) -> int | None:
        return getattr(self.config, "max_position_embeddings", None)

    @property
    def licence(self) -> Licence:
        return Licence.of(self.folder)

    def chat(self, system: str | None, uses_template: bool = True) -> Chat:
        with located(self.name):
            return Chat(self.tokenizer, system, self.stops, uses_template)

    def weight_bytes(self, four_bit: bool) -> int:
        if four_bit:
            import_extra("bitsandbytes", "four-bit")
        return weight_bytes(self.skeleton, compute_dtype(), four_bit)

    @cached_property
    def weight_files(self) -> list[Path]:
        if not self.is_local:
            fetch(self.name, [WEIGHTS], self.revision)
        with SavedFiles(self.name, {}).loading():
            SavedFiles(self.folder, {}).check_model()
        return sorted(self.folder.glob("*.safetensors" if self.is_local else WEIGHTS))

    def verify(self) -> None:
        """Only a model that we merged has checksums."""
        paths = self.weight_files
        with SavedFiles(self.name, {}).loading():
            for path in paths:
                verify_checksum(path)

    @cached_property
    def fingerprint(self) -> str:
        """Of blocks spread through the weights. That tells models apart without reading gigabytes."""
        digest = hashlib.sha256()
        for path in self.weight_files:
            size = path.stat().st_size
            with path.open("rb") as stream:
                for start in range(0, size, max(size // _BLOCKS, _BLOCK_BYTES)):
                    stream.seek(start)
                    digest.update(stream.read(_BLOCK_BYTES))
        return digest.hexdigest()[:16]

    def load(self, dtype: torch.dtype, device: torch.device, four_bit: bool = False) -> Any:
        size = sum(path.stat().st_size for path in self.weight_files)
        say(f"loading {self.name} ({size / 1e9:.1f} GB)")
        options: dict[str, Any] = {} if device.type == "cpu" else {"device_map": {"": device}}
        if four_bit:
            import_extra("bitsandbytes", "four-bit")
            options["device_map"] = {"": device}
            options["quantization_config"] = BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_compute_dtype=dtype,
                bnb_4bit_use_double_quant=True,
            )
        with SavedFiles(self.name, {}).loading():
            model = load_weights(self.folder, dtype, **options)
        model.name_or_path = self.name  # which peft records as the adapter's base
        return model


def open_language_model(source: str, revision: str | None = None, any_kind: bool = False) -> LanguageModel:
    """All but the weights, of a causal model or with `any_kind` of an encoder-decoder. No code is run."""
    folder = fetch(source, [*SMALL_FILES, CARD, *LICENCE_FILES], revision)
    name = str(folder.resolve()) if Path(source).is_dir() else source
    saved = SavedFiles(folder, {})
    with SavedFiles(source, {}).loading():
        if saved.find(ADAPTER_CONFIG):
            raise InputError("this is an adapter, not a whole model; name it with --adapter")
        model_type = saved.read(CONFIG_NAME).get("model_type")
        saved.check_redirects()
        try:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            with torch.device("meta"):
                skeleton = auto_class(config).from_config(config, trust_remote_code=False)
        except ValueError:
            raise InputError(f"its type {model_type!r} is no language model that transformers has") from None
        if config.is_encoder_decoder and not any_kind:
            raise InputError(
                f"its type {model_type!r} is an encoder-decoder, and `demogen llm` takes only causal models; "
                f"fine-tune it with `demogen run --data DIR --pretrained {source}`"
            )
        # transformers would run it as a causal model, in which each token sees those after it.
        is_encoder = not config.is_encoder_decoder and not getattr(config, "is_decoder", False)
        if is_encoder and type(config) in MODEL_FOR_MASKED_LM_MAPPING:
            raise InputError(f"its type {model_type!r} is an encoder, which cannot write an answer")
        tokenizer = load_tokenizer(folder)
        generation = saved.read(GENERATION_CONFIG_NAME) if saved.find(GENERATION_CONFIG_NAME) else {}
    stops = generation.get("eos_token_id")
    stops = tuple(stops) if isinstance(stops, list) else () if stops is None else (stops,)
    return LanguageModel(
        name,
        folder,
        config if config.is_encoder_decoder else config.get_text_config(),
        tokenizer,
        skeleton,
        stops,
    )
