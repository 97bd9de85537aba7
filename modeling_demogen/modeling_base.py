"""What the bundle and its three models share: initialising, loading, saving and pushing."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers import initialization as init

from .checksum import verify_checksum
from .held_text import Provenance, held_by
from .hub import LEDGER, SavedFiles, first_line
from .layers import OutputProjection, ZeroEmbedding
from .model_card import CARD, CODE_NOTICE, card_text, is_users_card
from .pushing import upload
from .records import InputError
from .saving import files_in, replacing_model
from .scrubbing import published_results

_PUSH_OPTIONS = inspect.getfullargspec(upload).kwonlyargs


def _is_later_rank() -> bool:
    """`transformers` writes weights on the first rank alone."""
    distributed = torch.distributed
    return distributed.is_available() and distributed.is_initialized() and distributed.get_rank() > 0


def _one_device(device_map: Any) -> Any:
    """These models read each other's tensors directly, so they cannot be spread over devices.

    `_no_split_modules` would not do: the library always divides a model between its children.
    """
    if device_map in ("auto", "balanced", "balanced_low_0", "sequential"):
        return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    if isinstance(device_map, dict) and len(set(map(str, device_map.values()))) > 1:
        raise InputError("device_map names several devices, but this model runs on one")
    return device_map


class DemoGenPreTrainedModel(PreTrainedModel):
    # With this, saving also copies the code, so that a folder loads where this package is absent.
    _auto_class = "AutoModelForSeq2SeqLM"
    _supports_sdpa = True
    supports_gradient_checkpointing = True
    provenance = Provenance()

    def _check_and_adjust_attn_implementation(
        self, attn_implementation: str | None, *args: Any, **kwargs: Any
    ) -> Any:
        """None stays None, which lets `Attention` choose by the device."""
        if attn_implementation not in (None, "eager", "sdpa"):
            raise InputError(f"attn_implementation is {attn_implementation!r}; it must be 'eager' or 'sdpa'")
        return attn_implementation

    def _set_gradient_checkpointing(self, enable: bool = True, *args: Any, **kwargs: Any) -> None:
        # That kind follows only tensors among a layer's arguments, and so would not reach the encoder.
        if getattr(kwargs.get("gradient_checkpointing_func"), "keywords", {}).get("use_reentrant"):
            raise InputError("gradient checkpointing works here only with use_reentrant=False")
        super()._set_gradient_checkpointing(enable, *args, **kwargs)

    def _init_weights(self, module: nn.Module) -> None:
        deviation = getattr(self.config, "initializer_range", None)
        if isinstance(module, ZeroEmbedding) or (isinstance(module, OutputProjection) and deviation is None):
            init.zeros_(module.weight)
        elif isinstance(module, nn.Linear):
            init.normal_(module.weight, std=deviation or module.in_features**-0.5)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=deviation or 1.0)
        elif isinstance(module, nn.LayerNorm):
            init.ones_(module.weight)
        if isinstance(module, nn.Linear | nn.LayerNorm) and module.bias is not None:
            init.zeros_(module.bias)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """As in `transformers`, but never from a pickle, and never with weights missing or left over."""
        wants_report = kwargs.pop("output_loading_info", False)
        kwargs |= {"use_safetensors": True, "trust_remote_code": False}
        kwargs["device_map"] = _one_device(kwargs.get("device_map"))
        files = SavedFiles(pretrained_model_name_or_path, kwargs)
        with files.loading():
            # The ledger tells a later load, offline, what exists. The library would pass over the other.
            for name in (LEDGER, "generation_config.json"):
                files.find(name)
            for path in files.check_model(cls.config_class.model_type):
                verify_checksum(path)
            kwargs |= {"revision": files.revision, "output_loading_info": True}
            try:
                model, report = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
            except (TypeError, ValueError) as error:  # as for an option that does not exist
                raise InputError(first_line(error)) from error
            for kind, fault in (("missing_keys", "missing"), ("unexpected_keys", "left over")):
                if names := sorted(report[kind]):
                    raise InputError(
                        f"not a whole {cls.__name__}; {len(names)} weights are {fault}, such as {names[0]}"
                    )
            model._load_companions(files)
            (Provenance.load(files) or Provenance.from_results(model)).give_to(model)
        return (model, report) if wants_report else model

    def _load_companions(self, files: SavedFiles) -> None:
        """Load what belongs to this model but is not among its weights."""

    def _save_companions(self, folder: Path) -> None:
        """Save what `_load_companions` loads."""

    def save_pretrained(
        self, save_directory: Any, is_main_process: bool = True, *, push_to_hub: bool = False, **kwargs: Any
    ) -> None:
        """Write the weights, the config, the code and a card. A README.md of the user's own is kept."""
        folder = Path(save_directory)
        if folder.is_file():
            raise InputError(f"{folder}: this is a file, but a model is saved to a folder")
        repo_id = kwargs.pop("repo_id", folder.name)
        push_options = {name: kwargs.pop(name) for name in _PUSH_OPTIONS if name in kwargs}
        self.config.register_for_auto_class()
        if not is_main_process or _is_later_rank():
            super().save_pretrained(folder, False, **kwargs)
            return
        if results := getattr(self.config, "results", None):
            self.config.results = published_results(results)  # which an earlier release may not have done
        with replacing_model(folder) as new:
            self._save_companions(new)
            self.provenance.save(new)
            (new / "CODE_NOTICE.txt").write_text(CODE_NOTICE + "\n", encoding="utf-8")
            super().save_pretrained(new, **kwargs)
            if not is_users_card(folder / CARD):
                (new / CARD).write_text(card_text(self), encoding="utf-8")
        if push_to_hub:
            self.push_to_hub(repo_id, **push_options)

    def push_to_hub(
        self, repo_id: str, *, max_shard_size: int | str = "50GB", tags: Sequence[str] = (), **options: Any
    ) -> str:
        """Publish in one commit, and return its URL.

        `options` are the usual ones, such as `private`, and `share_examples`, `license` and `dry_run`.
        """
        tags = [*(self.model_tags or ()), *([tags] if isinstance(tags, str) else tags or ())]
        with TemporaryDirectory() as folder:
            self.save_pretrained(folder, max_shard_size=max_shard_size)
            files = files_in(Path(folder)) | {CARD: card_text(self, repo_id, tags).encode()}
            return upload(repo_id, {"model": files}, held_by(self), **options)
