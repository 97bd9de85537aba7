"""The fast in-context model's encoder, which reads the supports' answers. Its decoder is `modeling_pointer`.

No action symbol has an embedding. A symbol is known only by the tokens that share it, so renaming the
symbols renames the answer and changes nothing else. The paper hopes for that from its permuter.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_demogen import InContextConfig
from .embeddings import WORDS, SummedEmbedding, entity_embedding, indexed, word_table
from .episodes import FIRST_ID, PAD, START, describe_runs
from .layers import (
    Encoder,
    EncoderStack,
    FeedForward,
    Layer,
    Memory,
    OutputProjection,
    Residual,
    add_positions,
    final_norm,
    gather_rows,
    squeeze_order,
)
from .modeling_reader import MannerChange

MAX_COUNT = 31  # larger totals and positions share one embedding; comparisons stay exact


class Facts(NamedTuple):
    """The rows of `Memory.facts`, each (B, K). All are 0 for a token that is not part of a support."""

    token: Tensor
    symbol: Tensor
    length: Tensor
    total: Tensor
    is_last: Tensor
    position: Tensor
    previous_symbol: Tensor
    previous_total: Tensor


def group_means(groups: Tensor, count: int, mask: Tensor, dtype: torch.dtype) -> Tensor:
    """Weights (B, count, K) that average the tokens of each group, given each token's group (B, K)."""
    members = (groups[:, None] == torch.arange(count, device=groups.device)[:, None]) & mask[:, None]
    return members.to(dtype) / members.sum(-1, keepdim=True).clamp(min=1)


class PoolingLayer(Layer):
    """Each token hears from its two neighbours, from its support, and from every token of its symbol.

    That is what self-attention over the supports would have to find, at a cost linear in their length.
    """

    def __init__(self, config: InContextConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.residual = Residual(config)
        self.previous, self.next, self.symbol, self.support = (
            OutputProjection(width, width, bias=False) for _ in range(4)
        )
        self.feed_forward = FeedForward(config)

    def forward(
        self, hidden: Tensor, symbols: tuple[Tensor, Tensor], supports: tuple[Tensor, Tensor], joined: Tensor
    ) -> Tensor:
        """`symbols` and `supports` pair each token's group with `group_means`.

        `joined` (B, K - 1, 1) is 1 where a token and the next belong to one support.
        """

        def listen(normed: Tensor) -> Tensor:
            heard = gather_rows(self.symbol(symbols[1] @ normed), symbols[0])
            heard = heard + gather_rows(self.support(supports[1] @ normed), supports[0])
            heard = heard + functional.pad(self.previous(normed)[:, :-1] * joined, (0, 0, 1, 0))
            return heard + functional.pad(self.next(normed)[:, 1:] * joined, (0, 0, 0, 1))

        return self.feed_forward(self.residual(hidden, listen))


class SupportEncoder(Encoder):
    def __init__(self, config: InContextConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.max_run, self.symbols = config.max_run, FIRST_ID + config.action_symbols
        self.run_embedding = SummedEmbedding([config.max_run + 1, *[MAX_COUNT + 1] * 3, 2], width)
        reads_words = config.architecture != "composer"
        self.manner_change = MannerChange(config) if reads_words and config.edits == "manner" else None
        if reads_words and self.manner_change is None:
            # One row for each word added to the query, one for each word removed, and one for no difference.
            self.edit_embedding = indexed(
                nn.Embedding(2 * config.word_vocab_size + 1, width), [WORDS, WORDS, 1]
            )
        self.layers = nn.ModuleList(PoolingLayer(config) for _ in range(config.encoder_layers))
        self.norm = final_norm(config)
        self.blank = nn.Embedding(1, width)  # always there to attend to, even with no support
        self.state_difference = StateDifference(config) if reads_words and config.support_states else None
        self.query_encoder = QueryEncoder(config) if reads_words and config.sees_query else None
        if not reads_words:
            self.input_table = "place_embedding.table"
        elif config.sees_query:
            self.input_table = "query_encoder.word_embedding"
        else:
            self.input_table = "manner_change.manner.embedding" if self.manner_change else "edit_embedding"

    def forward(
        self,
        input_ids: Tensor,
        entities: Tensor,
        support_input_ids: Tensor | None = None,
        support_action_ids: Tensor | None = None,
        support_entities: Tensor | None = None,
        **kwargs: Any,
    ) -> Memory:
        hidden = self.blank.weight.expand(len(input_ids), 1, -1)
        mask = torch.ones_like(input_ids[:, :1], dtype=torch.bool)
        if self.query_encoder is not None:
            query, query_mask = self.query_encoder(input_ids, entities)
            hidden, mask = torch.cat([hidden, query], 1), torch.cat([mask, query_mask], 1)
        facts = input_ids.new_zeros(len(input_ids), len(Facts._fields), mask.shape[1])

        if support_input_ids is not None and support_action_ids is not None:
            edits = (self.manner_change or self._embed_edits)(input_ids, support_input_ids)
            if self.state_difference is not None and support_entities is not None:
                edits = edits + self.state_difference(entities, support_entities)
            runs, run_mask, run_facts = self._encode_runs(support_action_ids, edits[:, :, None])
            hidden, mask = torch.cat([hidden, runs], 1), torch.cat([mask, run_mask], 1)
            facts = torch.cat([facts, run_facts], 2)
        return Memory(last_hidden_state=hidden, mask=mask, facts=facts)

    def count_symbols(self, facts: Facts) -> int:
        return self.symbols

    def _embed_edits(self, input_ids: Tensor, support_input_ids: Tensor) -> Tensor:
        """(B, S, D): the bags of words that each support adds to the query and removes from it."""
        table = self.edit_embedding.weight

        def count(words: Tensor) -> Tensor:
            bags = table.new_zeros(*words.shape[:-1], len(table) // 2)
            return bags.scatter_add(-1, words, (words != PAD).to(table.dtype))

        change = count(support_input_ids) - count(input_ids[:, None])
        unchanged = ~change.any(-1, keepdim=True)
        return torch.cat([change.relu(), (-change).relu(), unchanged], -1) @ table

    def _encode_runs(self, tokens: Tensor, edits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Supports' tokens (B, S, L), squeezed to states (B, K, D), a mask (B, K) and facts (B, C, K).

        `edits` are added to the tokens: (B, S, 1, D) for whole supports, or (B, S, L, D).
        """
        present = tokens != PAD
        runs = describe_runs(tokens, self.max_run)
        position = torch.arange(tokens.shape[-1], device=tokens.device).expand_as(tokens)
        unsqueezed = Facts(
            tokens,
            runs.symbol,
            runs.length,
            runs.total,
            runs.is_last.long(),
            position,
            functional.pad(runs.symbol[..., :-1], (1, 0), value=START),
            functional.pad(runs.total[..., :-1], (1, 0)),
        )
        remaining = present.sum(-1, keepdim=True) - 1 - position
        order = squeeze_order(present.flatten(1))
        mask = present.flatten(1).gather(1, order)
        rows = torch.stack([*unsqueezed, remaining], 1).flatten(2)
        rows = rows.gather(2, order[:, None].expand(-1, rows.shape[1], -1)) * mask[:, None]
        facts, remaining, support = Facts(*rows[:, :-1].unbind(1)), rows[:, -1], order // tokens.shape[-1]

        counts = [count.clamp(max=MAX_COUNT) for count in (facts.total, facts.position, remaining)]
        hidden = self.run_embedding(torch.stack([facts.length, *counts, facts.is_last], -1))
        hidden = hidden + gather_rows(edits.flatten(1, 2), order if edits.shape[2] > 1 else support)
        symbols = facts.symbol, group_means(facts.symbol, self.count_symbols(facts), mask, hidden.dtype)
        supports = support, group_means(support, tokens.shape[1], mask, hidden.dtype)
        joined = (facts.position[:, 1:, None] > 0).to(hidden.dtype)
        for layer in self.layers:
            hidden = layer(hidden, symbols, supports, joined)
        return self.norm(hidden), mask, rows[:, :-1]


class QueryEncoder(nn.Module):
    """The query's own words and entities."""

    def __init__(self, config: InContextConfig) -> None:
        super().__init__()
        self.word_embedding = word_table(config, config.hidden_size)
        self.word_norm = nn.LayerNorm(config.hidden_size)
        self.entity_embedding = entity_embedding(config)
        self.stack = EncoderStack(config)

    def forward(self, input_ids: Tensor, entities: Tensor) -> tuple[Tensor, Tensor]:
        """States (B, N + words, D) and their mask. The entities read the words, which are never updated."""
        words = self.word_norm(add_positions(self.word_embedding(input_ids)))
        mask = torch.cat([entities.any(-1), input_ids != PAD], 1)
        return torch.cat([self.stack(self.entity_embedding(entities), mask, context=words), words], 1), mask


class StateDifference(nn.Module):
    """How a support's state differs from the query's. It is zero where the two are the same."""

    def __init__(self, config: InContextConfig) -> None:
        super().__init__()
        self.entity_embedding = entity_embedding(config)
        self.feed_forward = FeedForward(config)
        self.projection = nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)

    def forward(self, entities: Tensor, support_entities: Tensor) -> Tensor:
        """(B, N, A) and (B, S, N', A) to (B, S, D)."""
        return self.projection(self._summarise(support_entities) - self._summarise(entities[:, None]))

    def _summarise(self, entities: Tensor) -> Tensor:
        """The first entity, which is the agent where there is one, beside the mean of all."""
        present = entities.any(-1, keepdim=True)
        hidden = self.feed_forward(self.entity_embedding(entities)) * present
        return torch.cat([hidden[:, :, 0], hidden.sum(2) / present.sum(2).clamp(min=1)], -1)
