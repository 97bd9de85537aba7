"""What the three models share: their interface, and decoding."""

import copy
from collections.abc import Hashable, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import DynamicCache, EncoderDecoderCache, GenerationMixin
from transformers.modeling_outputs import Seq2SeqLMOutput

from .configuration_demogen import GeneratorConfig, Seq2SeqConfig
from .embeddings import CHOICES, OFFSETS, SYMBOLS, TOKENS, WORDS, Axis, indexed, values_of
from .episodes import END, FIRST_ID, IGNORED_LABEL, PAD, SPECIAL_TOKENS, START
from .frame import MAX_OFFSET
from .layers import Encoder, Memory, ZeroEmbedding, recording
from .modeling_base import DemoGenPreTrainedModel
from .records import InputError

KEPT_SHARE = 0.85  # of a batch. Dropping its finished rows copies the cache, so it waits for several.


# Earlier releases of transformers 5, such as 5.17, have the cache's old name.
_CACHE_NAME = "cache" if "cache" in Seq2SeqLMOutput.__dataclass_fields__ else "past_key_values"


def _new_cache() -> EncoderDecoderCache:
    return EncoderDecoderCache(DynamicCache(), DynamicCache())


def _shift_right(labels: Tensor) -> Tensor:
    return functional.pad(labels[:, :-1].clamp(min=PAD), (1, 0), value=START)


class Seq2SeqModel(DemoGenPreTrainedModel, GenerationMixin):
    """An encoder that returns a `Memory`, and a decoder that maps a prefix and the memory to logits."""

    def __init__(self, config: Seq2SeqConfig, encoder: Encoder, decoder: nn.Module) -> None:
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
        *,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        return_dict: bool | None = None,
        loss_only: bool = False,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> Any:
        """Zero is padding in every input, so there are no masks to pass. An unknown argument is refused.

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
            loss_only: Return nothing but the loss, which is cheaper.
            num_items_in_batch: What to divide the summed loss by. The default is the number of labels.

        Returns:
            The mean loss a token, and logits (B, tokens, vocabulary) for the positions that `cache` had not
            seen. Hidden states are each layer's input and then the final state.
        """
        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states
        if output_attentions is None:
            output_attentions = self.config.output_attentions
        cache = kwargs.pop(_CACHE_NAME, cache)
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
                output_hidden_states=output_hidden_states,
                output_attentions=output_attentions,
                **kwargs,
            )
        elif isinstance(memory, Memory):
            self.encoder.check(input_ids, kwargs)
        else:
            raise InputError("encoder_outputs must be what this model's encoder returned, and not a tuple")

        def loss(nats: Tensor, labels: Tensor) -> Tensor:
            tokens = (labels >= 0).sum() if num_items_in_batch is None else num_items_in_batch
            return (nats + (0 if memory.loss is None else memory.loss.sum())) / tokens

        fields: dict[str, Any] = {}
        if loss_only:
            if labels is None or decoder_input_ids is not None:
                raise InputError("loss_only needs labels, and takes no decoder_input_ids")
            fields["loss"] = loss(-self.log_probs(memory, labels).sum(), labels)
        else:
            if decoder_input_ids is None:
                if labels is None:
                    raise InputError(
                        "forward needs labels or decoder_input_ids; call generate to decode. A Trainer "
                        "withholds labels for label_smoothing_factor and compute_loss_func, so set neither"
                    )
                decoder_input_ids = _shift_right(labels)
            if use_cache and cache is None:
                cache = _new_cache()
            fields = self._run_decoder(
                decoder_input_ids, memory, cache, output_hidden_states, output_attentions
            )
            if labels is not None:
                logits = fields["logits"].flatten(0, 1)
                fields["loss"] = loss(
                    functional.cross_entropy(logits, labels.flatten(), reduction="sum"), labels
                )
        output = Seq2SeqLMOutput(**fields)
        return (
            output if (self.config.return_dict if return_dict is None else return_dict) else output.to_tuple()
        )

    def _run_decoder(
        self,
        prefix: Tensor,
        memory: Memory,
        cache: EncoderDecoderCache | None,
        states: bool,
        attentions: bool,
    ) -> dict[str, Any]:
        """The fields of the output, all but the loss."""
        if not (states or attentions):
            return {"logits": self.decoder(prefix, memory, cache), _CACHE_NAME: cache}
        with recording(self.decoder, states, attentions) as seen:
            fields = {"logits": self.decoder(prefix, memory, cache), _CACHE_NAME: cache}
        if states:
            fields["decoder_hidden_states"] = tuple(seen.hidden_states)
            fields["encoder_hidden_states"] = memory.hidden_states
            fields["encoder_last_hidden_state"] = memory.last_hidden_state
        if attentions:
            fields["decoder_attentions"] = tuple(seen.attentions)
            fields["cross_attentions"] = tuple(seen.cross_attentions)
            fields["encoder_attentions"] = memory.attentions
        return fields

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        # The base class reads these from the config only when the model is built.
        for name in ("output_hidden_states", "output_attentions"):
            if getattr(self.config, name) and kwargs.get("generation_config") is None:
                kwargs = {name: True, "return_dict_in_generate": True} | kwargs
        return super().generate(*args, **kwargs)

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.get_submodule(self.encoder.input_table)

    def set_input_embeddings(self, value: nn.Module) -> None:
        old: Any = self.get_input_embeddings()
        if value.weight.shape != old.weight.shape:
            raise InputError(
                f"set_input_embeddings needs a table of shape {tuple(old.weight.shape)}; "
                "resize_token_embeddings changes the number of words"
            )
        self.encoder.set_submodule(self.encoder.input_table, indexed(value, *getattr(old, "axes", ())))

    def resize_token_embeddings(
        self,
        new_num_tokens: int | None = None,
        pad_to_multiple_of: int | None = None,
        mean_resizing: bool = True,
    ) -> Any:
        """Change the number of words, special tokens included, in every table that has an entry for each.

        With `mean_resizing`, a new word starts as the others' mean, except in tables that start at zero.
        """
        old = self.config.word_vocab_size
        size = old if new_num_tokens is None else new_num_tokens
        size += -size % (pad_to_multiple_of or 1)
        if size <= FIRST_ID:
            raise InputError(f"new_num_tokens is {size}; it must exceed the {FIRST_ID} special tokens")
        if size != old:
            config = copy.deepcopy(self.config)
            config.word_vocab_size = size
            model_class: Any = type(self)  # a subclass, which builds its parts from the config
            resized = model_class(config).to(self.device, self.dtype)
            copy_weights(self, resized, entry_names(self.config), entry_names(config), mean_resizing)
            for name, table in self.named_modules():
                for kind, weight in list(table.named_parameters(recurse=False)):
                    new = resized.get_parameter(f"{name}.{kind}")
                    if new.shape != weight.shape:
                        setattr(table, kind, new.requires_grad_(weight.requires_grad))
                        count = "num_embeddings" if isinstance(table, nn.Embedding) else "out_features"
                        setattr(table, count, len(new))
            self.config.word_vocab_size = size
        return self.get_input_embeddings()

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
    def decode_greedily(self, memory: Memory, max_tokens: int | None = None) -> tuple[Tensor, Tensor]:
        """Tokens (B, T) as `decode` gives them, and the log-probability (B,) of each row's."""
        prefixes = torch.full((len(memory.mask), 1), START, device=memory.mask.device)
        outputs = prefixes.new_full((len(prefixes), max_tokens or self.config.max_output_tokens), PAD)
        totals = torch.zeros(len(prefixes), device=prefixes.device)
        rows, cache = torch.arange(len(prefixes), device=prefixes.device), _new_cache()
        goes_on = torch.ones_like(rows, dtype=torch.bool)
        for step in range(outputs.shape[1]):
            if shortcut := getattr(self.decoder, "likeliest", None):
                log_probs, tokens = shortcut(prefixes, memory, cache)
            else:
                log_probs, tokens = (
                    self.decoder(prefixes, memory, cache)[:, -1].float().log_softmax(-1).max(-1)
                )
            outputs[rows, step] = tokens * goes_on
            totals[rows] += log_probs * goes_on
            goes_on &= tokens != END
            prefixes = torch.cat([prefixes, tokens[:, None]], 1)
            if not len(kept := goes_on.nonzero()[:, 0]):
                return outputs[:, : step + 1], totals
            if len(kept) <= KEPT_SHARE * len(rows):
                memory, prefixes, rows, goes_on = (
                    memory.select(kept),
                    prefixes[kept],
                    rows[kept],
                    goes_on[kept],
                )
                cache.reorder_cache(kept)
        return outputs, totals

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


Names = dict[str, Sequence[Hashable]]


def entry_names(
    config: Seq2SeqConfig,
    words: Sequence[str] | None = None,
    symbols: Sequence[str] | None = None,
    values: Sequence[Sequence[Hashable]] | None = None,
) -> Names:
    """A name for each entry of each part that `indexed` knows. An entry that is given none has its number."""
    words_named = [*SPECIAL_TOKENS, *(words or range(FIRST_ID, config.word_vocab_size))]
    actions: Sequence[Hashable] = [
        *(symbols or range(config.action_symbols)),
        *(("loop", period) for period in range(2, config.max_loop + 1)),
    ]
    runs = [*SPECIAL_TOKENS, *product(actions, range(config.max_run))]
    tokens: list[Any] = words_named if isinstance(config, GeneratorConfig) else runs
    extents = [config.attribute_sizes[column] for column in config.columns("row") + config.columns("column")]
    names: Names = {WORDS: words_named, SYMBOLS: [*SPECIAL_TOKENS, *actions], TOKENS: tokens}
    names |= {CHOICES: tokens[END:], OFFSETS: range(min(max(extents, default=0), MAX_OFFSET) + 1)}
    for column, size in enumerate(config.attribute_sizes):
        names[values_of(column)] = values[column] if values else range(size)
    return names


def _shared_entries(axis: Axis, size: int, old: Names, new: Names) -> tuple[Tensor, Tensor]:
    """The old and the new index of each entry that an axis has both times. An unmarked one has `size`."""

    def places(names: Names) -> dict[Hashable, int]:
        parts = [range(part) if isinstance(part, int) else names[part] for part in axis or [size]]
        entries = [(number, name) for number, part in enumerate(parts) for name in part]
        return {entry: index for index, entry in enumerate(entries)}

    before, after = places(old), places(new)
    shared = [entry for entry in before if entry in after]
    return torch.tensor([before[entry] for entry in shared]), torch.tensor([after[entry] for entry in shared])


@torch.no_grad()
def copy_weights(
    source: nn.Module, target: nn.Module, old: Names, new: Names, fills_with_mean: bool = False
) -> None:
    """Copy every weight, moving the entries of marked tables by name. On an error `target` is unchanged."""
    weights, moves = dict(source.named_parameters()), []
    if odd := sorted(weights.keys() ^ dict(target.named_parameters()).keys()):
        raise InputError(f"the two models differ in their settings: only one of them has {odd[0]}")
    for name, weight in target.named_parameters():
        table, given = target.get_submodule(name.rpartition(".")[0]), weights[name]
        axes = getattr(table, "axes", ((), ()))[: weight.ndim]
        for axis, was, now in zip(axes, given.shape, weight.shape, strict=False):
            if not axis and was != now:
                raise InputError(
                    f"the two models differ in their settings: {name} has the shape {tuple(given.shape)} in "
                    f"one and {tuple(weight.shape)} in the other"
                )
        indices = [
            _shared_entries(axis, size, old, new) for axis, size in zip(axes, given.shape, strict=False)
        ]
        moves.append((table, weight, given.to(weight), indices))
    for table, weight, values, indices in moves:
        if fills_with_mean and len(weight) > len(values) and not isinstance(table, ZeroEmbedding):
            weight.copy_(values.mean(0))
        before, after = (torch.meshgrid(*side, indexing="ij") for side in zip(*indices, strict=True))
        weight[after] = values[before]
