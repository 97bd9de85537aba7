"""What all three models share: initialising, loading, saving and pushing, their interface, and decoding."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import DynamicCache, EncoderDecoderCache, GenerationMixin, PreTrainedModel
from transformers import initialization as init
from transformers.modeling_outputs import Seq2SeqLMOutput

from .configuration_demogen import Seq2SeqConfig
from .episodes import END, IGNORED_LABEL, PAD, START
from .hub import SavedFiles, files_in, upload
from .layers import Memory, OutputProjection, ZeroEmbedding
from .model_card import CARD, card_text, is_users_card
from .records import InputError

_PUSH_OPTIONS = ("commit_description", "commit_message", "create_pr", "private", "revision", "token")


class DemoGenPreTrainedModel(PreTrainedModel):
    # With this, saving also copies the code, so that a folder loads where this package is absent.
    _auto_class = "AutoModelForSeq2SeqLM"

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
        files = SavedFiles(pretrained_model_name_or_path, kwargs)
        with files.loading():
            files.check_model(cls.config_class.model_type)
            model, report = super().from_pretrained(
                pretrained_model_name_or_path, *args, output_loading_info=True, **kwargs
            )
            for kind, fault in (("missing_keys", "missing"), ("unexpected_keys", "left over")):
                if names := sorted(report[kind]):
                    raise InputError(
                        f"not a whole {cls.__name__}; {len(names)} weights are {fault}, such as {names[0]}"
                    )
            model._load_companions(files)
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
        if is_main_process:
            self._save_companions(folder)
        super().save_pretrained(folder, is_main_process, **kwargs)
        if is_main_process and not is_users_card(folder / CARD):
            (folder / CARD).write_text(card_text(self), encoding="utf-8")
        if is_main_process and push_to_hub:
            self.push_to_hub(repo_id, **push_options)

    def push_to_hub(
        self, repo_id: str, *, max_shard_size: int | str = "50GB", tags: Sequence[str] = (), **options: Any
    ) -> str:
        """Publish in one commit, and return its URL. `options` are the usual ones, such as `private`."""
        tags = [*(self.model_tags or ()), *([tags] if isinstance(tags, str) else tags or ())]
        with TemporaryDirectory() as folder:
            self.save_pretrained(folder, max_shard_size=max_shard_size)
            files = files_in(Path(folder)) | {CARD: card_text(self, repo_id, tags).encode()}
            return upload(repo_id, {"model": files}, **options)


# Earlier releases of transformers 5, such as 5.17, have the cache's old name.
_CACHE_NAME = "cache" if "cache" in Seq2SeqLMOutput.__dataclass_fields__ else "past_key_values"


def _new_cache() -> EncoderDecoderCache:
    return EncoderDecoderCache(DynamicCache(), DynamicCache())


def _shift_right(labels: Tensor) -> Tensor:
    return functional.pad(labels[:, :-1].clamp(min=PAD), (1, 0), value=START)


class Seq2SeqModel(DemoGenPreTrainedModel, GenerationMixin):
    """An encoder that returns a `Memory`, and a decoder that maps a prefix and the memory to logits."""

    def __init__(self, config: Seq2SeqConfig, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__(config)
        self.encoder, self.decoder = encoder, decoder
        self.generation_config.max_new_tokens = config.max_output_tokens

    def forward(
        self,
        input_ids: Tensor | None = None,
        entities: Tensor | None = None,
        support_input_ids: Tensor | None = None,
        support_action_ids: Tensor | None = None,
        support_entities: Tensor | None = None,
        mirror_first_view: Tensor | None = None,
        labels: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        encoder_outputs: Memory | None = None,
        cache: EncoderDecoderCache | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput:
        """Zero is padding in every input, so there are no masks to pass.

        Args:
            input_ids: (B, words).
            entities: (B, entities, attributes), indices into the schema's values.
            support_input_ids: (B, supports, words). Only in-context models read supports.
            support_action_ids: (B, supports, tokens).
            support_entities: (B, supports, entities, attributes). None means the query's state.
            mirror_first_view: (B,), the fast bootstrap's training augmentation.
            labels: (B, tokens), closed by the end token and padded with -100.
            decoder_input_ids: (B, tokens), the whole prefix even with a cache: the fast decoders count
                over it. The default is `labels`, shifted right.

        Returns:
            The mean loss a token, and logits (B, tokens, vocabulary) for the positions that `cache` had not
            seen. In training mode, `labels` alone give only the loss, which is cheaper.
        """
        memory = encoder_outputs
        if memory is None:
            memory = self.encoder(
                input_ids,
                entities,
                support_input_ids=support_input_ids,
                support_action_ids=support_action_ids,
                support_entities=support_entities,
                mirror_first_view=mirror_first_view,
                training_labels=labels if self.training else None,
            )
        if decoder_input_ids is None:
            if labels is None:
                raise ValueError("forward needs labels or decoder_input_ids; call generate to decode")
            if self.training:
                nats = -self.log_probs(memory, labels).sum() + (
                    0 if memory.loss is None else memory.loss.sum()
                )
                return Seq2SeqLMOutput(loss=nats / (labels >= 0).sum())
            decoder_input_ids = _shift_right(labels)
        cache = kwargs.get(_CACHE_NAME, cache)
        logits = self.decoder(decoder_input_ids, memory, cache)
        loss = None if labels is None else functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        return Seq2SeqLMOutput(loss=loss, logits=logits, **{_CACHE_NAME: cache})

    def prepare_inputs_for_generation(self, input_ids: Tensor, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return super().prepare_inputs_for_generation(input_ids, *args, **kwargs) | {
            "decoder_input_ids": input_ids
        }

    def log_probs(self, memory: Memory, labels: Tensor) -> Tensor:
        """The log-probability (B, T) of each label given those before it, and 0 at padding."""
        prefix, tokens = _shift_right(labels), labels.clamp(min=PAD)
        if shortcut := getattr(self.decoder, "log_probs", None):
            chosen = shortcut(prefix, memory, tokens)
        else:
            chosen = self.decoder(prefix, memory).log_softmax(-1).gather(-1, tokens[..., None])[..., 0]
        return chosen.masked_fill(labels == IGNORED_LABEL, 0)

    @torch.no_grad()
    def decode(
        self,
        memory: Memory,
        rows: Tensor | None = None,
        draws: Tensor | None = None,
        temperature: float = 1.0,
        max_tokens: int | None = None,
    ) -> Tensor:
        """Decode with a cache, as `generate` does, but compute each distinct unfinished prefix only once.

        Args:
            rows: (R,), the row of `memory` that each output reads. The default is one output a row.
            draws: (R, max_output_tokens), uniform numbers to sample with, so that an output depends on its
                own numbers and not on its batch. The default is greedy decoding.
            max_tokens: Where to give up. The default is the config's `max_output_tokens`.

        Returns:
            (R, T) tokens, padded with zeros. A row without the end token was given up.
        """
        device, vocabulary = memory.mask.device, self.config.vocab_size
        prefixes = torch.full((len(memory.mask), 1), START, device=device)
        prefix_of = torch.arange(len(prefixes), device=device) if rows is None else rows
        unfinished = torch.arange(len(prefix_of), device=device)
        outputs = prefixes.new_full((len(prefix_of), max_tokens or self.config.max_output_tokens), PAD)
        cache = _new_cache()
        for step in range(outputs.shape[1]):
            logits = self.decoder(prefixes, memory, cache)[:, -1]
            if draws is None:
                tokens = logits.argmax(-1)[prefix_of]
            else:
                cumulative = (logits / temperature).softmax(-1).cumsum(-1)[prefix_of]
                drawn = draws[unfinished, step, None] * cumulative[:, -1:]
                tokens = (cumulative <= drawn).sum(-1).clamp(END, vocabulary - 1)
            outputs[unfinished, step] = tokens
            goes_on = tokens != END
            if not goes_on.any():
                return outputs[:, : step + 1]
            unfinished = unfinished[goes_on]
            branches, prefix_of = (prefix_of * vocabulary + tokens)[goes_on].unique(return_inverse=True)
            parents = branches // vocabulary
            if not torch.equal(parents, torch.arange(len(prefixes), device=device)):
                memory = memory.select(parents)
                cache.reorder_cache(parents)
            prefixes = torch.cat([prefixes[parents], branches[:, None] % vocabulary], 1)
        return outputs
