"""The paper's three models, and its baselines. A reader of the paper starts here.

- The bootstrap Transformer (section 3.2) is `PlainEncoder` and `PlainDecoder`, writing actions.
- The instruction generator (section 3.2) is the same pair, writing words.
- The ICL Transformer (section 3.1, Figure 2) is `SequenceEncoder` and `PlainDecoder`.

`modeling_parts` wraps them as `BootstrapModel`, `GeneratorModel` and `InContextModel`.

The baselines without in-context learning are `TwoStreamEncoder`, `RotaryEncoder` and `LatentEncoder`, each
of which feeds the plain decoder. The Universal Transformer is the plain one with `config.shares_layers`.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import EncoderDecoderCache

from .configuration_demogen import BootstrapConfig, InContextConfig, Seq2SeqConfig
from .embeddings import SYMBOLS, TokenHead, entity_embedding, indexed, token_table, word_table
from .episodes import END, FIRST_ID, PAD
from .layers import (
    MASKED,
    Attention,
    DecoderStack,
    Encoder,
    EncoderStack,
    FeedForward,
    Layer,
    Memory,
    Residual,
    add_positions,
    cached_length,
    final_norm,
    gather_rows,
    mask_bias,
    squeeze_order,
)
from .records import MAX_WORDS


def input_norm(config: Seq2SeqConfig) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(config.hidden_size), nn.Dropout(config.dropout))


class PlainEncoder(Encoder):
    """Bidirectional attention over the entities, which have no order, and the words, which do."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.word_embedding = word_table(config, config.hidden_size)
        self.entity_embedding = entity_embedding(config)
        self.input_norm = input_norm(config)
        self.stack = EncoderStack(config)
        self.is_rotary = config.is_rotary

    def embed(self, input_ids: Tensor, entities: Tensor) -> tuple[Tensor, Tensor]:
        """The entities' and then the words' tokens (B, K, D), and their mask (B, K)."""
        words = self.word_embedding(input_ids)
        tokens = [self.entity_embedding(entities), words if self.is_rotary else add_positions(words)]
        return self.input_norm(torch.cat(tokens, 1)), torch.cat([entities.any(-1), input_ids != PAD], 1)

    def forward(self, input_ids: Tensor, entities: Tensor, **kwargs: Any) -> Memory:
        hidden, mask = self.embed(input_ids, entities)
        return Memory(last_hidden_state=self.stack(hidden, mask), mask=mask)


def near_positions(positions: Tensor, width: int) -> Tensor:
    """(...) to (..., width). Waves far shorter than the usual ones, so that near places differ clearly."""
    angles = positions[..., None] * 3 * 50 ** -torch.linspace(0, 1, width // 2, device=positions.device)
    return torch.cat([angles.sin(), angles.cos()], -1)


def add_part_positions(hidden: Tensor, mask: Tensor | None = None, start: int = 0) -> Tensor:
    """Give (..., T, D) each token's place from the start, and with a `mask` (..., T) also from the end."""
    places = torch.arange(start, start + hidden.shape[-2], device=hidden.device)
    half = hidden.shape[-1] // 4 * 2
    waves = near_positions(places, half) * 2**0.5
    added = functional.pad(waves, (0, hidden.shape[-1] - half))
    if mask is not None:
        from_end = (mask.sum(-1, keepdim=True) - 1 - places).clamp(min=0)
        added = added + functional.pad(waves, (hidden.shape[-1] - half, 0))[from_end]
    return hidden + added.to(hidden.dtype)


class RunEmbedding(nn.Module):
    """An action token's symbol plus its length, so that what is learned of a length holds for any symbol."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.symbols = indexed(nn.Embedding(FIRST_ID + config.run_symbols, config.hidden_size), [SYMBOLS])
        self.lengths = nn.Embedding(config.max_run, config.hidden_size)

    def forward(self, tokens: Tensor) -> Tensor:
        special, symbols = self.symbols.weight[:FIRST_ID], self.symbols.weight[FIRST_ID:]
        runs = (symbols[:, None] + self.lengths.weight).flatten(0, 1) * 0.5**0.5
        return functional.embedding(tokens, torch.cat([special, runs]))


class RunHead(nn.Module):
    """Logits of action tokens, from one choice of the symbol and one of the length."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.symbols = indexed(nn.Linear(config.hidden_size, FIRST_ID + config.run_symbols), [SYMBOLS])
        self.lengths = nn.Linear(config.hidden_size, config.max_run)

    def forward(self, hidden: Tensor) -> Tensor:
        symbols, lengths = self.symbols(hidden).float(), self.lengths(hidden).float().log_softmax(-1)
        runs = (symbols[..., FIRST_ID:, None] + lengths[..., None, :]).flatten(-2)
        return functional.pad(torch.cat([symbols[..., END:FIRST_ID], runs], -1), (END, 0), value=MASKED)


def _action_embedding(config: Seq2SeqConfig) -> nn.Module:
    return RunEmbedding(config) if config.has_factored_runs else token_table(config)


class PlainDecoder(nn.Module):
    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.embedding = _action_embedding(config)
        self.input_norm = input_norm(config)
        self.stack = DecoderStack(config)
        self.head = RunHead(config) if config.has_factored_runs else TokenHead(config)
        self.is_rotary = config.is_rotary
        self.counts_in_parts = config.counts_in_parts

    def forward(self, prefix: Tensor, memory: Memory, cache: EncoderDecoderCache | None = None) -> Tensor:
        """Logits (B, Q, vocabulary) for the positions of `prefix` (B, T) that `cache` has not seen."""
        start = cached_length(cache)
        hidden = self.embedding(prefix[:, start:])
        if self.counts_in_parts:
            hidden = add_part_positions(hidden, start=start)
        elif not self.is_rotary:
            hidden = add_positions(hidden, start)
        return self.head(self.stack(self.input_norm(hidden), memory, cache))


MARKERS = 6  # state, instruction and actions of a support; state, instruction and close of the query
MARKER_SCALE = 0.5


class SequenceEncoder(Encoder):
    """Reads every support and then the query as one long sequence."""

    def __init__(self, config: InContextConfig) -> None:
        super().__init__()
        self.support_states, self.heads = config.support_states, config.num_attention_heads
        self.counts_in_parts, self.hides_state = config.counts_in_parts, config.hides_state
        self.markers = nn.Embedding(MARKERS, config.hidden_size)
        self.word_embedding = word_table(config, config.hidden_size)
        self.action_embedding = _action_embedding(config)
        self.entity_embedding = entity_embedding(config)
        self.input_norm = input_norm(config)
        self.stack = EncoderStack(config)

    def forward(
        self,
        input_ids: Tensor,
        entities: Tensor,
        support_input_ids: Tensor | None = None,
        support_action_ids: Tensor | None = None,
        support_entities: Tensor | None = None,
        context_length: int | None = None,
        **kwargs: Any,
    ) -> Memory:
        """No episode may have more than `context_length` tokens. The default is to count them."""
        no_actions = input_ids[:, None, :0]
        state = torch.zeros_like(entities[:, :1]) if self.hides_state else entities
        tokens, mask = self._lay_out(state[:, None], input_ids[:, None], no_actions, first_marker=3)
        owners = mask.new_zeros(mask.shape[1], dtype=torch.long)  # the query is 0, and supports count from 1
        if support_input_ids is not None and support_action_ids is not None:
            if support_entities is None:
                support_entities = entities[:, None].expand(-1, support_input_ids.shape[1], -1, -1)
            if not self.support_states:
                support_entities = torch.zeros_like(support_entities[:, :, :1])
            supports, support_mask = self._lay_out(support_entities, support_input_ids, support_action_ids, 0)
            tokens, mask = torch.cat([supports, tokens], 1), torch.cat([support_mask, mask], 1)
            places = torch.arange(support_mask.shape[1], device=mask.device)
            owners = torch.cat([1 + places // (len(places) // support_input_ids.shape[1]), owners])

        order = squeeze_order(mask, context_length)
        hidden, mask = gather_rows(tokens, order), mask.gather(1, order)
        if self.counts_in_parts:
            bias = self._local_bias(owners[order], mask)
        else:
            hidden, bias = add_positions(hidden), mask_bias(mask)
        return Memory(last_hidden_state=self.stack.with_bias(self.input_norm(hidden), bias), mask=mask)

    def _local_bias(self, owners: Tensor, mask: Tensor) -> Tensor:
        """(B, H, K, K). Positions that restart do not show which words go with which actions; this does."""
        is_near = (owners[:, :, None] == owners[:, None]) | (owners == 0)[:, None]
        everywhere = mask_bias(mask)
        nearby = torch.where(is_near[:, None], everywhere, MASKED)
        far_heads = self.heads // 2
        return torch.cat([nearby] * (self.heads - far_heads) + [everywhere.expand_as(nearby)] * far_heads, 1)

    def _lay_out(
        self, entities: Tensor, words: Tensor, actions: Tensor, first_marker: int
    ) -> tuple[Tensor, Tensor]:
        """S demonstrations, each part (B, S, ...), as padded tokens (B, K, D) and their mask (B, K)."""
        present = (words != PAD).any(-1, keepdim=True)
        parts = [
            (self.entity_embedding(entities), entities.any(-1)),
            (self.word_embedding(words), words != PAD),
            (self.action_embedding(actions), actions != PAD),
        ]
        tokens, masks = [], []
        for marker, (embedded, mask) in enumerate(parts, first_marker):
            if self.counts_in_parts:  # each token then carries its part's marker
                placed = add_part_positions(embedded, mask)
                tokens.append(placed + self.markers.weight[marker] * MARKER_SCALE)
                masks.append(mask & present)
            else:
                tokens += [self.markers.weight[marker].expand(*present.shape, -1), embedded]
                masks += [present, mask & present]
        return torch.cat(tokens, 2).flatten(1, 2), torch.cat(masks, 2).flatten(1)


class CrossLayer(Layer):
    """One stream reads another."""

    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        self.residual = Residual(config)
        self.source_norm = final_norm(config)
        self.attention = Attention(config)
        self.feed_forward = FeedForward(config)

    def forward(self, hidden: Tensor, source: Tensor, source_mask: Tensor) -> Tensor:
        keys, values = self.attention.project(self.source_norm(source))
        # An empty state gives nothing to read, however much padding its batch has.
        readable = source_mask.any(1)[:, None, None]

        def read(normed: Tensor) -> Tensor:
            return self.attention(normed, keys, values, mask_bias(source_mask)) * readable

        return self.feed_forward(self.residual(hidden, read))


class TwoStreamEncoder(Encoder):
    """ViLBERT: words read entities and entities read words, with no attention within a stream."""

    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        self.word_embedding = word_table(config, config.hidden_size)
        self.position_embedding = nn.Embedding(MAX_WORDS, config.hidden_size)
        self.entity_embedding = entity_embedding(config)
        self.word_norm, self.entity_norm = input_norm(config), input_norm(config)
        self.layers = nn.ModuleList(
            nn.ModuleDict({"words": CrossLayer(config), "entities": CrossLayer(config)})
            for _ in range(config.encoder_layers)
        )
        self.norm = final_norm(config)

    def forward(self, input_ids: Tensor, entities: Tensor, **kwargs: Any) -> Memory:
        word_mask, entity_mask = input_ids != PAD, entities.any(-1)
        positions = self.position_embedding.weight[: input_ids.shape[1]]
        words = self.word_norm(self.word_embedding(input_ids) + positions)
        things = self.entity_norm(self.entity_embedding(entities))
        for layer in self.layers:
            words, things = (
                layer.get_submodule("words")(words, things, entity_mask),
                layer.get_submodule("entities")(things, words, word_mask),
            )
        hidden = self.norm(torch.cat([things, words], 1))
        return Memory(last_hidden_state=hidden, mask=torch.cat([entity_mask, word_mask], 1))


class RotaryEncoder(PlainEncoder):
    """RoFormer: entities and words in one sequence, whose padding must not count as distance."""

    def forward(self, input_ids: Tensor, entities: Tensor, **kwargs: Any) -> Memory:
        hidden, mask = self.embed(input_ids, entities)
        order = squeeze_order(mask)
        mask = mask.gather(1, order)
        return Memory(last_hidden_state=self.stack(gather_rows(hidden, order), mask), mask=mask)


class LatentEncoder(PlainEncoder):
    """Perceiver: a few learned latents read the inputs once, and then attend only to each other."""

    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__(config)
        self.latents = nn.Embedding(config.latents, config.hidden_size)
        self.reader = CrossLayer(config)
        self.reader.takes_muon = False  # it stands where other encoders have their embeddings

    def forward(self, input_ids: Tensor, entities: Tensor, **kwargs: Any) -> Memory:
        latents = self.reader(
            self.latents.weight.expand(len(input_ids), -1, -1), *self.embed(input_ids, entities)
        )
        mask = latents.new_ones(latents.shape[:2], dtype=torch.bool)
        return Memory(last_hidden_state=self.stack(latents, mask), mask=mask)
