"""An ordinary peft adapter on disk, with a card, and with notes on the prompts that it was trained on."""

import re
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from huggingface_hub import is_offline_mode
from safetensors import safe_open

from demogen.datasets_scripts.runtime.files import atomic, read_json, write_json
from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.runtime.stamps import STAMP
from demogen.llm_eval.card import card_text
from demogen.llm_eval.examples import Answers
from demogen.llm_eval.language_model import ADAPTER_CONFIG, LanguageModel, open_language_model
from demogen.llm_eval.licence import Licence
from demogen.llm_eval.settings import PromptSettings
from modeling_demogen.checksum import add_checksum, verify_checksum
from modeling_demogen.configuration_demogen import check_settings
from modeling_demogen.hub import SavedFiles, first_line
from modeling_demogen.language_models import LICENCE_FILES, fetch
from modeling_demogen.markdown import ANY_SOURCE
from modeling_demogen.model_card import CARD
from modeling_demogen.records import InputError, import_extra, writing
from modeling_demogen.saving import Files

FORMAT_VERSION = 3  # in which a prompt is verbatim unless it says otherwise, and answers may be text
NOTES = "demogen_llm.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"

# With the first, peft imports a module that the config names. The others name pickles of their own.
_REDIRECTS = ("megatron_config", "astra_config", "corda_config")
_MODEL_FILES = (NOTES, "config.json", "generation_config.json", "*.index.json", "tokenizer*", "*.jinja")


@dataclass(frozen=True)
class Notes:
    """How an adapter was made. Evaluation must write its prompts in the same way."""

    model: dict[str, Any]  # name, revision and fingerprint
    data: dict[str, Any]  # name, world and content_hash
    supports: dict[str, Any]  # strategy, oracle and leaks
    seed: int
    prompt: PromptSettings
    answers: Answers
    training: dict[str, Any]
    counts: dict[str, int]
    curve: list[dict[str, float]]


def read_notes(folder: Path) -> Notes | None:
    """None for a model or an adapter that was made elsewhere."""
    if not (folder / NOTES).is_file():
        return None
    stored = read_json(folder / NOTES)
    try:
        if stored.pop("format_version") > FORMAT_VERSION:
            raise InputError(f"{folder / NOTES}: written by a later release; upgrade demogen")
        if not re.fullmatch("[0-9a-f]*", stored["model"]["revision"] or ""):  # it becomes a path in the cache
            raise InputError(f"{folder / NOTES}: damaged: the model's revision is not a commit")
        parts = {
            "prompt": PromptSettings(**{"verbatim": False} | stored["prompt"]),
            "answers": Answers(**stored["answers"]),
        }
        check_settings(parts["prompt"], f"{folder / NOTES}: prompt.")
        return Notes(**stored | parts)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{folder / NOTES}: damaged: {first_line(error)}") from None


def write_notes(folder: Path, notes: Notes, licence: Licence, merged: bool = False) -> None:
    """The licence, the card, and last the notes, which mark the folder as finished."""
    licence.save(folder)
    with atomic(folder / CARD) as scratch:
        scratch.write_text(licence.on_card(card_text(asdict(notes), merged)), encoding="utf-8")
    write_json(folder / NOTES, {"format_version": FORMAT_VERSION, **asdict(notes)})


def save_adapter(
    model: Any, weights: dict[str, torch.Tensor], folder: Path, notes: Notes, licence: Licence
) -> None:
    with writing(folder), TemporaryDirectory(dir=folder, prefix=".") as scratch:
        # Left to itself, peft asks the Hub whether the embeddings have changed.
        model.save_pretrained(scratch, state_dict=weights, save_embedding_layers=False)
        add_checksum(Path(scratch, ADAPTER_WEIGHTS))
        for name in (ADAPTER_WEIGHTS, ADAPTER_CONFIG):
            with atomic(folder / name) as path:
                Path(scratch, name).replace(path)
    write_notes(folder, notes, licence)


@dataclass(frozen=True)
class Adapter:
    name: str
    folder: Path
    base: str | None
    notes: Notes | None

    @property
    def is_four_bit(self) -> bool:
        return bool(self.notes and self.notes.training["four_bit"])

    def attach(self, base: LanguageModel, model: Any) -> Any:
        """`model` is `base`, loaded."""
        peft = import_extra("peft", "llm")
        if self.notes and self.notes.model["fingerprint"] != base.fingerprint:
            # Not an error, since the same weights in other files have another fingerprint.
            say(
                f"warning: {self.name} was trained on {self.base}, and {base.name} has other files of weights"
            )
        try:
            with warnings.catch_warnings():
                # peft only warns of weights that either side lacks. They are an error, just below.
                warnings.filterwarnings("ignore", "(?s).*(missing|unexpected) adapter keys")
                adapted = peft.PeftModel.from_pretrained(model, self.folder, torch_device=str(model.device))
            wanted = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
            with safe_open(self.folder / ADAPTER_WEIGHTS, "pt") as stored:
                if unmatched := [name for name in wanted.keys() ^ set(stored.keys()) if "lora_" in name]:
                    raise ValueError(f"only one of them has {min(unmatched)}")
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"{self.name}: it does not fit {base.name}; it was trained on {self.base} "
                f"({first_line(error)[:200]})"
            ) from None
        return adapted.eval()


def files_to_push(folder: Path, repo_id: str) -> Files:
    """An adapter's files or a merged model's, and nothing else that is in its folder."""
    notes = read_notes(folder)
    base = notes.model["name"] if notes else None
    if (folder / ADAPTER_CONFIG).is_file():
        base = open_adapter(str(folder)).base
        if base and Path(base).is_absolute():
            say(f"warning: its base model is the folder {base}, so others will have to name their own")
        paths = [folder / name for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS, NOTES)]
    else:
        merged = open_language_model(str(folder))
        merged.verify()
        paths = [*merged.weight_files]
        paths += [path for pattern in _MODEL_FILES for path in folder.glob(pattern)]
    files: dict[str, Path | bytes] = {path.name: path for path in paths if path.is_file()}
    with SavedFiles(folder / CARD, {}).loading():
        card = (folder / CARD).read_text(encoding="utf-8-sig") if (folder / CARD).is_file() else ""
    licence = _licence_to_push(folder, base, notes.model["revision"] if notes else None)
    with SavedFiles(folder / CARD, {}).loading():
        files[CARD] = licence.on_card(card).replace(ANY_SOURCE, repo_id).encode()
    return {**licence.files, **files}


def _licence_to_push(folder: Path, base: str | None, revision: str | None) -> Licence:
    """The base's is looked up again: peft saves none, and offline it may not have been known."""
    own = Licence.of(folder)
    if not base:
        return own
    try:
        return Licence.of(fetch(base, [CARD, *LICENCE_FILES], revision), folder)
    except InputError as error:
        if revision and not (own.files or own.is_stated or is_offline_mode()):
            raise InputError(
                f"{folder}: its base model's licence must go with it, and could not be read: {error}. "
                "Or put the licence's file in the folder"
            ) from None
        say(f"warning: check the base model's licence yourself, as it could not be read: {error}")
        return own


def open_adapter(source: str) -> Adapter:
    import_extra("peft", "llm")
    folder = fetch(source, [ADAPTER_CONFIG, ADAPTER_WEIGHTS, NOTES])
    if (folder / STAMP).exists() and not (folder / NOTES).exists():
        raise InputError(f"{source}: its training has not finished; repeat the command that was making it")
    saved = SavedFiles(folder, {})
    with SavedFiles(source, {}).loading():
        config = saved.read(ADAPTER_CONFIG)
        if config.get("peft_type") != "LORA":
            raise InputError(f"its type is {config.get('peft_type')!r}, and only LoRA adapters are read")
        if named := [key for key in _REDIRECTS if config.get(key)]:
            raise InputError(f"{ADAPTER_CONFIG} sets {named[0]}, which names code or files to load")
        if not saved.find(ADAPTER_WEIGHTS):
            raise InputError(f"{ADAPTER_WEIGHTS} is missing, and weights in a pickle are never loaded")
        verify_checksum(folder / ADAPTER_WEIGHTS)
    return Adapter(source, folder, config.get("base_model_name_or_path"), read_notes(folder))
