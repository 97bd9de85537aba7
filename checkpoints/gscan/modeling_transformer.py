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
from transformers import EncoderDecoderCache

from .configuration_demogen import BootstrapConfig, InContextConfig, Seq2SeqConfig
from .episodes import PAD
from .layers import (
    Attention,
    DecoderStack,
    Encoder,
    EncoderStack,
    FeedForward,
    Layer,
    Memory,
    Residual,
    TokenHead,
    add_positions,
    cached_length,
    entity_embedding,
    final_norm,
    gather_rows,
    mask_bias,
    squeeze_order,
    token_table,
    word_table,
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


class PlainDecoder(nn.Module):
    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.embedding = token_table(config)
        self.input_norm = input_norm(config)
        self.stack = DecoderStack(config)
        self.head = TokenHead(config)
        self.is_rotary = config.is_rotary

    def forward(self, prefix: Tensor, memory: Memory, cache: EncoderDecoderCache | None = None) -> Tensor:
        """Logits (B, Q, vocabulary) for the positions of `prefix` (B, T) that `cache` has not seen."""
        start = cached_length(cache)
        hidden = self.embedding(prefix[:, start:])
        hidden = self.input_norm(hidden if self.is_rotary else add_positions(hidden, start))
        return self.head(self.stack(hidden, memory, cache))


MARKERS = 6  # state, instruction and actions of a support; state, instruction and close of the query


class SequenceEncoder(Encoder):
    """Reads every support and then the query as one long sequence."""

    def __init__(self, config: InContextConfig) -> None:
        super().__init__()
        self.support_states = config.support_states
        self.markers = nn.Embedding(MARKERS, config.hidden_size)
        self.word_embedding = word_table(config, config.hidden_size)
        self.action_embedding = token_table(config)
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
        **kwargs: Any,
    ) -> Memory:
        no_actions = input_ids[:, None, :0]
        tokens, mask = self._lay_out(entities[:, None], input_ids[:, None], no_actions, first_marker=3)
        if support_input_ids is not None and support_action_ids is not None:
            if support_entities is None:
                support_entities = entities[:, None].expand(-1, support_input_ids.shape[1], -1, -1)
            if not self.support_states:
                support_entities = torch.zeros_like(support_entities[:, :, :1])
            supports, support_mask = self._lay_out(support_entities, support_input_ids, support_action_ids, 0)
            tokens, mask = torch.cat([supports, tokens], 1), torch.cat([support_mask, mask], 1)

        order = squeeze_order(mask)
        mask = mask.gather(1, order)
        hidden = self.input_norm(add_positions(gather_rows(tokens, order)))
        return Memory(last_hidden_state=self.stack(hidden, mask), mask=mask)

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
