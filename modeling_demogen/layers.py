"""The layers that every architecture shares, and their encoder and decoder stacks.

Shapes use B for the batch, Q and K for the attending and attended tokens, H for heads, F for the features
of a pair of tokens, and D for the width. A mask is true where there is a token.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import EncoderDecoderCache
from transformers.activations import ACT2FN
from transformers.modeling_outputs import BaseModelOutput

from .configuration_demogen import Seq2SeqConfig
from .episodes import END

# Finite, so that a row with nothing to attend to gives no NaN, and within the range of float16.
MASKED = -1e4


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
    loss: Any = None

    def select(self, rows: Tensor) -> "Memory":
        return Memory(**{name: tensor.index_select(0, rows) for name, tensor in self.items()})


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


def squeeze_order(mask: Tensor) -> Tensor:
    """(B, K) to the indices (B, K') that move each row's tokens to its front and drop common padding."""
    return (~mask).argsort(dim=1, stable=True)[:, : int(mask.sum(1).max())]


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Rows (B, K) of a table (B, N, D), as (B, K, D)."""
    offsets = torch.arange(len(table), device=table.device)[:, None] * table.shape[1]
    return table.flatten(0, 1).index_select(0, (indices + offsets).flatten()).unflatten(0, indices.shape)


def final_norm(config: Seq2SeqConfig) -> nn.Module:
    return nn.LayerNorm(config.hidden_size) if config.pre_norm else nn.Identity()


class SummedEmbedding(nn.Module):
    """One table for each column of whole numbers, summed.

    This spans the same functions as the paper's embeddings, which are concatenated and then projected.
    """

    def __init__(self, sizes: list[int], width: int) -> None:
        super().__init__()
        self.starts = list(accumulate(sizes, initial=0))
        self.table = nn.Embedding(max(1, self.starts.pop()), width)

    def forward(self, columns: Tensor) -> Tensor:
        """(..., columns) to (..., D)."""
        weight = self.table.weight
        if not self.starts:
            return weight.new_zeros(*columns.shape[:-1], weight.shape[1])
        indices = (columns + columns.new_tensor(self.starts)).flatten(0, -2)
        summed = functional.embedding_bag(indices, weight, mode="sum") * len(self.starts) ** -0.5
        return summed.unflatten(0, columns.shape[:-1])


class PatchEmbedding(nn.Module):
    """What a patch shows, without its place."""

    def __init__(self, config: Seq2SeqConfig, width: int) -> None:
        super().__init__()
        self.values = config.patch_values
        self.block = nn.Sequential(nn.Linear(self.values, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, entities: Tensor) -> Tensor:
        """(..., columns) to (..., width)."""
        return self.block(entities[..., -self.values :].to(next(self.parameters()).dtype) / 255)


class PlacedPatchEmbedding(nn.Module):
    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.place = SummedEmbedding([size + 1 for size in config.attribute_sizes], config.hidden_size)
        self.patch = PatchEmbedding(config, config.hidden_size)

    def forward(self, entities: Tensor) -> Tensor:
        return self.place(entities[..., : -self.patch.values]) + self.patch(entities)


def looks_embedding(config: Seq2SeqConfig) -> nn.Module:
    """Maps the `described_columns` of entities to (..., D)."""
    if config.patch_values:
        return PatchEmbedding(config, config.hidden_size)
    described = config.columns("named") + config.columns("number")
    return SummedEmbedding([config.attribute_sizes[column] + 1 for column in described], config.hidden_size)


def entity_embedding(config: Seq2SeqConfig) -> nn.Module:
    """Maps entities (..., columns) to (..., D)."""
    if config.patch_values:
        return PlacedPatchEmbedding(config)
    return SummedEmbedding([size + 1 for size in config.attribute_sizes], config.hidden_size)


class TokenHead(nn.Linear):
    """Logits over a vocabulary in which padding and the start token can never be chosen."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__(config.hidden_size, config.vocab_size - END)

    def forward(self, hidden: Tensor) -> Tensor:
        return functional.pad(super().forward(hidden).float(), (END, 0), value=MASKED)


class Attention(nn.Module):
    """Multi-head attention that can also read features of each pair of tokens.

    Pair features act twice: as a bias, through their dot product with a projection of the query, and as
    extra values.
    """

    def __init__(self, config: Seq2SeqConfig, pair_features: int = 0, is_rotary: bool = False) -> None:
        super().__init__()
        width, bias = config.hidden_size, config.linear_bias
        self.heads, self.is_rotary = config.num_attention_heads, is_rotary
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
        # On a CPU the fused kernel's cost for each head outweighs sequences as short as these.
        if pairs is None and not hidden.is_cpu:
            bias = None if bias is None else bias.to(queries.dtype)
            mixed = functional.scaled_dot_product_attention(queries, keys, values, attn_mask=bias)
            return self.output(mixed.transpose(1, 2).flatten(2))

        scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
        if pairs is not None:
            scores += (self.pair_query(hidden).unflatten(-1, (self.heads, -1)) @ pairs).transpose(1, 2)
        weights = (scores if bias is None else scores + bias).softmax(-1).to(values.dtype)
        output = self.output((weights @ values).transpose(1, 2).flatten(2))
        if pairs is not None:
            output = output + self.pair_output((weights.transpose(1, 2) @ pairs.mT).flatten(2))
        return output


class Residual(nn.Module):
    """Adds a block's output to its input, with the norm before or after."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)
        self.pre_norm = config.pre_norm

    def forward(self, hidden: Tensor, block: Callable[[Tensor], Tensor]) -> Tensor:
        if self.pre_norm:
            return hidden + self.dropout(block(self.norm(hidden)))
        return self.norm(hidden + self.dropout(block(hidden)))


class FeedForward(nn.Module):
    """A feed-forward block with its residual connection."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.hidden_size * config.feed_forward_factor
        self.residual = Residual(config)
        self.block = nn.Sequential(
            nn.Linear(width, inner, config.linear_bias),
            ACT2FN[config.activation],
            OutputProjection(inner, width, config.linear_bias),
        )

    def forward(self, hidden: Tensor) -> Tensor:
        return self.residual(hidden, self.block)


MAX_DISTANCE = 16


class EncoderLayer(nn.Module):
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

    def forward(
        self, hidden: Tensor, mask: Tensor, pairs: Tensor | None = None, context: Tensor | None = None
    ) -> Tensor:
        bias = mask_bias(mask)
        for _, layer in self.passes():
            hidden = layer(hidden, bias, pairs, context)
        return self.norm(hidden)


class DecoderLayer(nn.Module):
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
            hidden = layer(hidden, bias, memory, pairs, cache, depth)
        return self.norm(hidden)


def cached_length(cache: EncoderDecoderCache | None) -> int:
    return 0 if cache is None else cache.get_seq_length()
