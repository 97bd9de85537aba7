"""The fast bootstrap. Its encoder finds what the words refer to, and its decoder gets there.

The encoder sees neither positions nor attribute values, so it cannot learn that some kind of object, or
some direction, is never the target.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import EncoderDecoderCache

from .configuration_demogen import BootstrapConfig
from .embeddings import OFFSETS, SYMBOLS, SummedEmbedding, TokenHead, indexed, looks_embedding, word_table
from .episodes import FIRST_ID, PAD, describe_runs
from .frame import EDGES, SIGNS, Frame, without_agent
from .layers import Attention, DecoderStack, Encoder, EncoderStack, Memory, add_positions, cached_length
from .modeling_reader import MANNER_SIZE, Lexicon

MAX_TOTAL = 31  # larger running totals share one embedding


def _has_positions(config: BootstrapConfig) -> bool:
    return bool(config.columns("row") and config.columns("column"))


class InstructionMatch(nn.Module):
    """How well each entity fits the instruction, whose words' beliefs add up."""

    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        self.logits = Lexicon(config)
        self.projection = nn.Linear(2 * len(self.logits.named), config.hidden_size)

    def forward(self, input_ids: Tensor, entities: Tensor) -> Tensor:
        """(B, N, D)."""
        belief = (self.logits.beliefs(input_ids) * (input_ids != PAD)[..., None]).sum(1, keepdim=True)
        return self.projection(self.logits.fit(belief, entities)[:, 0])


class ReferentEncoder(Encoder):
    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.numbers = config.columns("number")
        self.described = config.described_columns
        self.moves = config.motions is not None

        self.word_embedding = word_table(config, width)
        self.word_norm = nn.LayerNorm(width)
        # In a grid, words are never updated: they would fuse into the pairs that training has.
        self.word_stack = None if _has_positions(config) else EncoderStack(config)
        self.attribute_embedding = looks_embedding(config)
        self.lexicon = InstructionMatch(config) if config.lexicon and config.columns("named") else None
        self.stack = EncoderStack(config, 3 * len(self.numbers)) if config.attribute_kinds else None
        self.frame = Frame(config) if _has_positions(config) else None
        self.edge = nn.Embedding(1, width)

    def forward(
        self, input_ids: Tensor, entities: Tensor, mirror_first_view: Tensor | None = None, **kwargs: Any
    ) -> Memory:
        word_mask = input_ids != PAD
        words = self.word_norm(add_positions(self.word_embedding(input_ids)))
        if self.word_stack is not None:
            words = self.word_stack(words, word_mask)
        if self.stack is None:
            return Memory(last_hidden_state=words, mask=word_mask)

        agent = entities[:, 0]
        if self.moves:
            entities = without_agent(entities)
        mask = torch.cat([entities.any(-1), word_mask], 1)
        attributes = self.attribute_embedding(entities[..., self.described])
        hidden = attributes if self.lexicon is None else self.lexicon(input_ids, entities)
        hidden = self.stack(hidden, mask, self._compare(entities, words), context=words)

        keys, values = [hidden, words], [hidden + attributes, words]
        facts = None
        if self.frame is not None:
            edges = self.edge.weight.expand(len(words), EDGES, -1)
            keys, values = [edges, *keys], [edges, *values]
            mask = functional.pad(mask, (EDGES, 0), value=True)
            facts = self.frame.locate(agent, entities, mirror_first_view)
            facts = functional.pad(facts, (0, words.shape[1]))
        return Memory(
            last_hidden_state=torch.cat(keys, 1), value_states=torch.cat(values, 1), mask=mask, facts=facts
        )

    def _compare(self, entities: Tensor, words: Tensor) -> Tensor | None:
        """Pair features (B, N, F, N + words): each number is less than, equal to or greater than another."""
        if not self.numbers:
            return None
        own = entities[..., self.numbers, None]
        other = own.permute(0, 3, 2, 1)
        both = (own > 0) & (other > 0)
        pairs = torch.cat([(other < own) & both, (other == own) & both, (other > own) & both], 2)
        return functional.pad(pairs, (0, words.shape[1])).to(words.dtype)


class FrameDecoder(nn.Module):
    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        self.config = config
        sizes = [FIRST_ID + config.action_symbols, config.max_run + 1, MAX_TOTAL + 1]
        self.embedding = SummedEmbedding(sizes, config.hidden_size)
        indexed(self.embedding.table, [SYMBOLS, *sizes[1:]])
        self.frame = Frame(config) if _has_positions(config) else None
        self.moves = config.motions is not None
        self.stack = DecoderStack(config, self.frame.features if self.frame else 0, relative_bias=True)
        for attention in self.stack.modules():
            if isinstance(attention, Attention) and hasattr(attention, "pair_query"):
                features: list[int | str] = [OFFSETS, SIGNS] * (2 * attention.heads)
                indexed(attention.pair_query, rows=features)
                indexed(attention.pair_output, columns=features)
        self.head = TokenHead(config)
        is_told = config.architecture == "reader"
        self.manner_input = nn.Linear(MANNER_SIZE, config.hidden_size, bias=False) if is_told else None
        # A world may route by the points of the compass, which a view from the agent does not show.
        self.compass = None if config.headings is None else nn.Embedding(4, config.hidden_size)

    def forward(self, prefix: Tensor, memory: Memory, cache: EncoderDecoderCache | None = None) -> Tensor:
        """Logits (B, Q, vocabulary) for the positions of `prefix` (B, T) that `cache` has not seen."""
        start = cached_length(cache)
        runs = describe_runs(prefix, self.config.max_run)
        totals = runs.total
        if self.frame is not None and self.config.sees_far:
            totals = self.frame.totals_in_cell(runs)
        totals = totals.clamp(max=min(MAX_TOTAL, self.config.max_total or MAX_TOTAL))
        columns = torch.stack([runs.symbol, runs.length, totals], -1)
        hidden = self.embedding(columns[:, start:])
        if self.manner_input is not None:
            hidden = hidden + 0.25 * self.manner_input(memory.manner)[:, None]
        if not self.moves:
            # With no changing view to show its progress, the decoder needs its position.
            hidden = add_positions(hidden, start)
        pairs = None
        if self.frame is not None:
            view, heading = self.frame(runs, memory.facts, start)
            pairs = view.to(hidden.dtype)
            if self.compass is not None:
                hidden = hidden + 0.5 * self.compass(heading)
        return self.head(self.stack(hidden, memory, cache, pairs))
