"""A pretrained language model. Its small files come first, so that mistakes show before a long download."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.errors import GatedRepoError, HFValidationError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig
from transformers.utils import CONFIG_NAME, GENERATION_CONFIG_NAME

from demogen.datasets_scripts.runtime.processes import processes, say
from demogen.llm_eval.chat import Chat
from demogen.llm_eval.licence import LICENCE_FILES, Licence
from demogen.llm_eval.memory import weight_bytes
from modeling_demogen.checksum import verify_checksum
from modeling_demogen.hub import CARD, SavedFiles, hub_reason
from modeling_demogen.records import InputError, import_extra, located

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ADAPTER_CONFIG = "adapter_config.json"

_SMALL_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model", CARD, *LICENCE_FILES]
_WEIGHTS = "model*.safetensors"
_BLOCKS, _BLOCK_BYTES = 1024, 4096


def fetch(source: str, wanted: list[str], revision: str | None = None) -> Path:
    """A folder as it is, or the `wanted` files of a model on the Hub."""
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
            f"`hf auth login` or set HF_TOKEN. Or name an open model, as in --model {SMALL_MODEL}"
        ) from None
    except Exception as error:  # the client's errors, and its HTTP library's, share no narrower base
        reason = f"{hub_reason(error, 'model').rstrip('.')}. Or name a folder that holds it"
    raise InputError(f"{source}: no such folder, and the Hub did not give it: {reason}")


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
            fetch(self.name, [_WEIGHTS], self.revision)
        with SavedFiles(self.name, {}).loading():
            SavedFiles(self.folder, {}).check_model()
        return sorted(self.folder.glob("*.safetensors" if self.is_local else _WEIGHTS))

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
        self.verify()
        options: dict[str, Any] = {} if device.type == "cpu" else {"device_map": {"": device}}
        if four_bit:
            options["device_map"] = {"": device}
            options["quantization_config"] = BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_compute_dtype=dtype,
                bnb_4bit_use_double_quant=True,
            )
        with SavedFiles(self.name, {}).loading():
            model, found = AutoModelForCausalLM.from_pretrained(
                self.folder,
                dtype=dtype,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
                **options,
            )
            if found["missing_keys"]:
                raise InputError(f"damaged: its weights lack {min(found['missing_keys'])}")
        model.name_or_path = self.name  # which peft records as the adapter's base
        return model.eval()


def open_language_model(source: str, revision: str | None = None) -> LanguageModel:
    """All but the weights. No code from the model's folder is run."""
    folder = fetch(source, _SMALL_FILES, revision)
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
                skeleton = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        except ValueError:
            raise InputError(f"its type {model_type!r} is no language model that transformers has") from None
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        generation = saved.read(GENERATION_CONFIG_NAME) if saved.find(GENERATION_CONFIG_NAME) else {}
    stops = generation.get("eos_token_id")
    stops = tuple(stops) if isinstance(stops, list) else () if stops is None else (stops,)
    return LanguageModel(name, folder, config.get_text_config(), tokenizer, skeleton, stops)
