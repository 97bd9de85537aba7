"""The layers that every architecture shares, and their encoder and decoder stacks.

Shapes use B for the batch, Q and K for the attending and attended tokens, H for heads, F for the features
of a pair of tokens, and D for the width. A mask is true where there is a token.

A new architecture gets what users of `transformers` expect from three things: its encoder is an `Encoder`,
its layers are `Layer`s, and its tables are marked as `embeddings` describes.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from threading import get_ident
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import EncoderDecoderCache
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutput

from .configuration_demogen import Seq2SeqConfig
from .episodes import PAD
from .records import InputError

# Finite, so that a row with nothing to attend to gives no NaN, and within the range of float16.
MASKED = -1e4
FUSED_FROM = 64  # tokens. On a CPU the fused kernel's cost for each head outweighs shorter sequences.


@dataclass
class Memory(BaseModelOutput):
    """What a decoder attends to.

    Attributes:
        last_hidden_state: (B, K, D).
        mask: (B, K).
        value_states: (B, K, D), where values hold more than keys do.
        facts: (B, C, K) whole numbers about each token, from which a decoder makes pair features.
        manner: (B, M), for a decoder that is told what to do in place of the words.
        loss: (B,), the encoder's own training loss, in nats an episode.
    """

    mask: Any = None
    value_states: Any = None
    facts: Any = None
    manner: Any = None
    symbols: Any = None
    loss: Any = None

    def select(self, rows: Tensor) -> "Memory":
        tensors = {name: value for name, value in self.items() if isinstance(value, Tensor)}
        return Memory(**{name: tensor.index_select(0, rows) for name, tensor in tensors.items()})


class Layer(GradientCheckpointingLayer):
    """One layer of a model's depth. Its first argument is the hidden state.

    Gradient checkpointing recomputes it, `recording` reports it, and Muon updates its linear maps.
    """

    is_recorded = True
    takes_muon = True


ENCODER_INPUTS = (
    *("input_ids", "entities", "support_input_ids", "support_action_ids", "support_entities"),
    *("mirror_first_view", "labels", "training_labels", "context_length"),
)


class Encoder(nn.Module):
    """`forward` maps the inputs that it needs to a `Memory`. A call also takes the usual output options."""

    main_input_name = "input_ids"
    input_table = "word_embedding"  # the submodule that `get_input_embeddings` returns

    def __call__(
        self,
        input_ids: Tensor | None = None,
        *args: Any,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        return_dict: bool | None = None,
        **inputs: Any,
    ) -> Any:
        self.check(input_ids, inputs)
        if output_hidden_states or output_attentions:
            with recording(self, output_hidden_states, output_attentions) as seen:
                memory = super().__call__(input_ids, *args, **inputs)
            states = (*seen.hidden_states, memory.last_hidden_state) if output_hidden_states else None
            attentions = tuple(seen.attentions) if output_attentions else None
            memory = replace(memory, hidden_states=states, attentions=attentions)
        else:
            memory = super().__call__(input_ids, *args, **inputs)
        return memory.to_tuple() if return_dict is False else memory

    def check(self, input_ids: Tensor | None, inputs: Mapping[str, Any]) -> None:
        """Refuse an argument that would have no effect."""
        for name, value in inputs.items():
            if value is None or name in ENCODER_INPUTS:
                continue
            if name == "attention_mask":
                if input_ids is not None and not torch.equal(value.bool(), input_ids != PAD):
                    raise InputError(
                        f"attention_mask must be 0 exactly where input_ids is {PAD}, which is padding; "
                        "it can be left out"
                    )
            elif name not in inspect.signature(self.forward).parameters:
                raise InputError(f"the argument {name} has no meaning for this model")


class OutputProjection(nn.Linear):
    """A block's last map. It starts at zero, so that the block starts as the identity."""


class ZeroEmbedding(nn.Embedding):
    """A table that starts at zero, so that an entry which training never reads has no effect."""


def mask_bias(mask: Tensor) -> Tensor:
    """(B, K) to an attention bias of shape (B, 1, 1, K)."""
    return torch.where(mask, 0.0, MASKED)[:, None, None]


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """(...) to (..., width). Computed, not stored, so that no length is too long."""
    angles = positions[..., None] * 1e-4 ** (torch.arange(0, width, 2, device=positions.device) / width)
    return torch.cat([angles.sin(), angles.cos()], -1)


def add_positions(hidden: Tensor, start: int = 0) -> Tensor:
    positions = torch.arange(start, start + hidden.shape[1], device=hidden.device)
    return hidden + sinusoids(positions, hidden.shape[-1]).to(hidden.dtype)


def rotate(heads: Tensor, start: int) -> Tensor:
    """Rotary positions from `start` on, for queries or keys (B, H, T, D / H)."""
    positions = torch.arange(start, start + heads.shape[2], device=heads.device)
    sine, cosine = sinusoids(positions, heads.shape[-1]).to(heads.dtype).chunk(2, -1)
    first, second = heads.chunk(2, -1)
    return torch.cat([first * cosine - second * sine, first * sine + second * cosine], -1)


def squeeze_order(mask: Tensor, longest: int | None = None) -> Tensor:
    """(B, K) to the indices (B, K') that move each row's tokens to its front and drop common padding.

    A caller who knows that no row has more than `longest` tokens spares the device a report.
    """
    return (~mask).argsort(dim=1, stable=True)[:, : longest or int(mask.sum(1).max())]


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Rows (B, K) of a table (B, N, D), as (B, K, D)."""
    offsets = torch.arange(len(table), device=table.device)[:, None] * table.shape[1]
    return table.flatten(0, 1).index_select(0, (indices + offsets).flatten()).unflatten(0, indices.shape)


def final_norm(config: Seq2SeqConfig) -> nn.Module:
    return nn.LayerNorm(config.hidden_size) if config.pre_norm else nn.Identity()


class Attention(nn.Module):
    """Multi-head attention that can also read features of each pair of tokens.

    Pair features act twice: as a bias, through their dot product with a projection of the query, and as
    extra values. The fused kernel cannot do the second, so it is only for attention without them.
    """

    def __init__(self, config: Seq2SeqConfig, pair_features: int = 0, is_rotary: bool = False) -> None:
        super().__init__()
        width, bias = config.hidden_size, config.linear_bias
        self.config, self.heads, self.is_rotary = config, config.num_attention_heads, is_rotary
        self.listeners: list[Callable[[Tensor], None]] = []  # each is given the attention weights
        self.query = nn.Linear(width, width, bias)
        self.key = nn.Linear(width, width, bias)
        self.value = nn.Linear(width, width, bias)
        self.output = OutputProjection(width, width, bias)
        if pair_features:
            self.pair_query = OutputProjection(width, self.heads * pair_features)
            self.pair_output = OutputProjection(self.heads * pair_features, width, bias=False)

    def split_heads(self, hidden: Tensor) -> Tensor:
        return hidden.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def project(self, source: Tensor, value_source: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(B, K, D) to keys and values, each (B, H, K, D / H)."""
        values = self.value(source if value_source is None else value_source)
        return self.split_heads(self.key(source)), self.split_heads(values)

    def forward(
        self, hidden: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, pairs: Tensor | None = None
    ) -> Tensor:
        """`hidden` is (B, Q, D), `bias` broadcasts to (B, H, Q, K), and `pairs` is (B, Q, F, K)."""
        queries = self.split_heads(self.query(hidden))
        if self.is_rotary:
            queries, keys = rotate(queries, keys.shape[2] - queries.shape[2]), rotate(keys, 0)
        # On a CPU, the fused kernel's gradient is ten times slower in half precision.
        is_slow = hidden.shape[1] < FUSED_FROM or (queries.requires_grad and queries.dtype != torch.float32)
        kernel = self.config._attn_implementation or ("eager" if hidden.is_cpu and is_slow else "sdpa")
        if pairs is None and kernel == "sdpa":
            if self.listeners:
                with torch.no_grad():  # or the graph would differ from the one that checkpointing recomputes
                    self._weigh(hidden, queries, keys, bias, None, values.dtype)
            bias = None if bias is None else bias.to(queries.dtype)
            mixed = functional.scaled_dot_product_attention(queries, keys, values, attn_mask=bias)
            return self.output(mixed.transpose(1, 2).flatten(2))

        weights = self._weigh(hidden, queries, keys, bias, pairs, values.dtype)
        output = self.output((weights @ values).transpose(1, 2).flatten(2))
        if pairs is not None:
            output = output + self.pair_output((weights.transpose(1, 2) @ pairs.mT).flatten(2))
        return output

    def _weigh(
        self,
        hidden: Tensor,
        queries: Tensor,
        keys: Tensor,
        bias: Tensor | None,
        pairs: Tensor | None,
        dtype: torch.dtype,
    ) -> Tensor:
        scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
        if pairs is not None:
            scores += (self.pair_query(hidden).unflatten(-1, (self.heads, -1)) @ pairs).transpose(1, 2)
        if bias is not None:
            scores += bias.to(scores.dtype)
        weights = scores.softmax(-1).to(dtype)
        for listener in tuple(self.listeners):
            listener(weights)
        return weights


class Residual(nn.Module):
    """Adds a block's output to its input, with the norm before or after."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)
        self.pre_norm = config.pre_norm

    def forward(self, hidden: Tensor, block: Callable[[Tensor], Tensor]) -> Tensor:
        output = block(self.norm(hidden) if self.pre_norm else hidden)
        hidden = hidden + (self.dropout(output) if self.training and self.dropout.p else output)
        return hidden if self.pre_norm else self.norm(hidden)


class SquaredRelu(nn.Module):
    """`ACT2FN["relu2"]`, whose gradient takes one pass here and four there."""

    class _Function(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, hidden: Tensor) -> Tensor:
            context.save_for_backward(positive := hidden.relu())
            return positive * positive

        @staticmethod
        def backward(context: Any, gradient: Tensor) -> Tensor:
            return (gradient * context.saved_tensors[0]).mul_(2)

    def forward(self, hidden: Tensor) -> Tensor:
        return self._Function.apply(hidden) if hidden.requires_grad else hidden.relu().square()


class FeedForward(nn.Module):
    """A feed-forward block with its residual connection."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.hidden_size * config.feed_forward_factor
        self.residual = Residual(config)
        self.block = nn.Sequential(
            nn.Linear(width, inner, config.linear_bias),
            SquaredRelu() if config.activation == "relu2" else ACT2FN[config.activation],
            OutputProjection(inner, width, config.linear_bias),
        )

    def forward(self, hidden: Tensor) -> Tensor:
        return self.residual(hidden, self.block)


MAX_DISTANCE = 16


class EncoderLayer(Layer):
    def __init__(self, config: Seq2SeqConfig, pair_features: int = 0) -> None:
        super().__init__()
        self.residual = Residual(config)
        self.attention = Attention(config, pair_features, config.is_rotary)
        self.feed_forward = FeedForward(config)

    def forward(
        self, hidden: Tensor, bias: Tensor, pairs: Tensor | None = None, context: Tensor | None = None
    ) -> Tensor:
        """Tokens attend to each other and then to `context` (B, C, D), which is not updated."""

        def attend(normed: Tensor) -> Tensor:
            source = normed if context is None else torch.cat([normed, context], 1)
            return self.attention(normed, *self.attention.project(source), bias, pairs)

        return self.feed_forward(self.residual(hidden, attend))


class Stack(nn.Module):
    def __init__(self, config: Seq2SeqConfig, depth: int, make_layer: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.depth, self.layer_dropout = depth, config.layer_dropout
        self.layers = nn.ModuleList(make_layer() for _ in range(1 if config.shares_layers else depth))
        self.norm = final_norm(config)

    def passes(self) -> Iterator[tuple[int, nn.Module]]:
        """Each depth and its layer, without those that layer dropout skips."""
        for depth in range(self.depth):
            if not (self.training and self.layer_dropout and torch.rand(()) < self.layer_dropout):
                yield depth, self.layers[depth % len(self.layers)]


class EncoderStack(Stack):
    def __init__(self, config: Seq2SeqConfig, pair_features: int = 0) -> None:
        super().__init__(config, config.encoder_layers, lambda: EncoderLayer(config, pair_features))
        self.heads, self.noise = config.num_attention_heads, config.attention_noise

    def forward(
        self, hidden: Tensor, mask: Tensor, pairs: Tensor | None = None, context: Tensor | None = None
    ) -> Tensor:
        return self.with_bias(hidden, mask_bias(mask), pairs, context)

    def with_bias(
        self, hidden: Tensor, bias: Tensor, pairs: Tensor | None = None, context: Tensor | None = None
    ) -> Tensor:
        """`bias` broadcasts to (B, H, Q, K)."""
        is_noisy = self.training and self.noise
        for _, layer in self.passes():
            hidden = layer(hidden, self._with_noise(bias, hidden) if is_noisy else bias, pairs, context)
        return self.norm(hidden)

    def _with_noise(self, bias: Tensor, hidden: Tensor) -> Tensor:
        """One draw serves the whole batch. Each example still gets independent noise on every score."""
        noise = hidden.new_empty(1, self.heads, hidden.shape[1], bias.shape[-1])
        return noise.uniform_(-self.noise, self.noise) + bias


class DecoderLayer(Layer):
    def __init__(self, config: Seq2SeqConfig, pair_features: int) -> None:
        super().__init__()
        self.self_residual = Residual(config)
        self.self_attention = Attention(config, is_rotary=config.is_rotary)
        self.cross_residual = Residual(config)
        self.cross_attention = Attention(config, pair_features)
        self.feed_forward = FeedForward(config)

    def forward(
        self,
        hidden: Tensor,
        self_bias: Tensor,
        memory: Memory,
        pairs: Tensor | None,
        cache: EncoderDecoderCache | None,
        depth: int,
    ) -> Tensor:
        def attend_to_prefix(normed: Tensor) -> Tensor:
            keys, values = self.self_attention.project(normed)
            if cache is not None:
                keys, values = cache.self_attention_cache.update(keys, values, depth)
            return self.self_attention(normed, keys, values, self_bias)

        def attend_to_memory(normed: Tensor) -> Tensor:
            if cache is not None and cache.is_updated.get(depth):
                stored = cache.cross_attention_cache.layers[depth]
                keys, values = stored.keys, stored.values
            else:
                keys, values = self.cross_attention.project(memory.last_hidden_state, memory.value_states)
                if cache is not None:
                    keys, values = cache.cross_attention_cache.update(keys, values, depth)
                    cache.is_updated[depth] = True
            return self.cross_attention(normed, keys, values, mask_bias(memory.mask), pairs)

        hidden = self.self_residual(hidden, attend_to_prefix)
        return self.feed_forward(self.cross_residual(hidden, attend_to_memory))


class DecoderStack(Stack):
    def __init__(self, config: Seq2SeqConfig, pair_features: int = 0, relative_bias: bool = False) -> None:
        super().__init__(config, config.decoder_layers, lambda: DecoderLayer(config, pair_features))
        self.distance_bias = (
            ZeroEmbedding(MAX_DISTANCE + 1, config.num_attention_heads) if relative_bias else None
        )

    def forward(
        self, hidden: Tensor, memory: Memory, cache: EncoderDecoderCache | None, pairs: Tensor | None = None
    ) -> Tensor:
        """`hidden` (B, Q, D) holds the positions that `cache` has not seen."""
        start = cached_length(cache)
        positions = torch.arange(start + hidden.shape[1], device=hidden.device)
        distance = positions[start:, None] - positions
        bias = torch.where(distance >= 0, 0.0, MASKED)[None, None]
        if self.distance_bias is not None:
            # The factor lets a bias reach a useful size within a short run.
            bias = bias + 4 * self.distance_bias(distance.clamp(0, MAX_DISTANCE)).permute(2, 0, 1)
        for depth, layer in self.passes():
            if (
                cache is not None
                and self.training
                and layer.gradient_checkpointing
                and torch.is_grad_enabled()
            ):
                raise InputError("a cache cannot be used while training with gradient checkpointing")
            hidden = layer(hidden, bias, memory, pairs, cache, depth)
        return self.norm(hidden)


def cached_length(cache: EncoderDecoderCache | None) -> int:
    return 0 if cache is None else cache.get_seq_length()


@dataclass
class Recording:
    """In the order computed: each layer's input and each decoder stack's output, and attention weights."""

    hidden_states: list[Tensor] = field(default_factory=list)
    attentions: list[Tensor] = field(default_factory=list)
    cross_attentions: list[Tensor] = field(default_factory=list)


@contextmanager
def recording(part: nn.Module, hidden_states: bool | None, attentions: bool | None) -> Iterator[Recording]:
    """Record what this thread computes in the layers of an encoder or a decoder."""
    seen, thread = Recording(), get_ident()

    def keeper(kept: list[Tensor]) -> Callable[[Tensor], None]:
        return lambda tensor: kept.append(tensor) if get_ident() == thread else None

    keep_state = keeper(seen.hidden_states)
    with ExitStack() as hooks:
        for module in part.modules():
            is_layer = isinstance(module, Layer) and module.is_recorded
            if hidden_states and is_layer:
                hooks.enter_context(module.register_forward_pre_hook(lambda _, args: keep_state(args[0])))
            if hidden_states and isinstance(module, DecoderStack):
                hooks.enter_context(module.register_forward_hook(lambda _, args, output: keep_state(output)))
            for name, child in module.named_children():
                if attentions and is_layer and isinstance(child, Attention):
                    listener = keeper(seen.cross_attentions if name == "cross_attention" else seen.attentions)
                    child.listeners.append(listener)
                    hooks.callback(child.listeners.remove, listener)
        yield seen
