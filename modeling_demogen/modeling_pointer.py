"""The fast in-context model's decoder: it points at a symbol in the supports, then picks a length."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import EncoderDecoderCache

from .configuration_demogen import InContextConfig
from .embeddings import SummedEmbedding
from .episodes import END, FIRST_ID, PAD, describe_runs
from .layers import (
    MASKED,
    Attention,
    DecoderStack,
    FeedForward,
    Memory,
    OutputProjection,
    Residual,
    cached_length,
    final_norm,
    gather_rows,
)
from .modeling_icl import MAX_COUNT, Facts, group_means

ALIGNMENT_FEATURES = 3
COUNTING_FEATURES = 6
OUTCOMES = 3  # my total is less than, equal to or greater than a support's


class Step(NamedTuple):
    """What the decoder knows at each new position, before it has chosen a symbol."""

    hidden: Tensor  # (B, Q, D)
    pairs: Tensor  # (B, Q, F, K)
    totals: Tensor  # (B, Q, symbols), written so far
    symbol_states: Tensor  # (B, symbols, D)
    facts: Facts


class PointerDecoder(nn.Module):
    def __init__(self, config: InContextConfig, more_features: int = 0) -> None:
        super().__init__()
        width = config.hidden_size
        self.max_run, self.symbols = config.max_run, FIRST_ID + config.action_symbols
        self.counting = config.counting
        features = ALIGNMENT_FEATURES + COUNTING_FEATURES * config.counting + more_features

        self.run_embedding = SummedEmbedding([config.max_run + 1, MAX_COUNT + 1, MAX_COUNT + 1], width)
        self.symbol_input = nn.Linear(width, width, bias=False)
        self.last_runs_input = (
            OutputProjection(OUTCOMES * width, width, bias=False) if self.counting else None
        )
        self.stack = DecoderStack(config, features, relative_bias=True)
        self.pointer_query = nn.Linear(width, width, bias=False)
        self.pointer_pair_query = OutputProjection(width, features)
        self.length_block = LengthBlock(config, features)

    def forward(self, prefix: Tensor, memory: Memory, cache: EncoderDecoderCache | None = None) -> Tensor:
        """Log-probabilities (B, Q, vocabulary) for the positions of `prefix` that `cache` has not seen."""
        step = self._read(prefix, memory, cache)
        symbols = self._point(step, memory)
        if self.max_run == 1:
            return symbols
        keys_and_values = self.length_block.attention.project(memory.last_hidden_state)
        runs = [
            symbols[..., symbol, None]
            + self.length_block(step, keys_and_values, memory, torch.full_like(step.totals[..., 0], symbol))
            for symbol in range(FIRST_ID, symbols.shape[-1])
        ]
        return torch.cat([symbols[..., :FIRST_ID], *runs], -1)

    def likeliest(self, prefix: Tensor, memory: Memory, cache: EncoderDecoderCache) -> tuple[Tensor, Tensor]:
        """The log-probability (B,) of the best next token, and that token.

        A run is no likelier than its symbol, so few symbols need their lengths worked out.
        """
        step = self._read(prefix, memory, cache)
        symbols = self._point(step, memory)[:, -1]
        if self.max_run == 1:
            return symbols.max(-1)
        best, tokens = symbols[:, END], torch.full_like(prefix[:, 0], END)
        keys_and_values = self.length_block.attention.project(memory.last_hidden_state)
        ranked, order = symbols[:, FIRST_ID:].sort(dim=-1, descending=True, stable=True)
        for of_symbol, symbol in zip(ranked.T, order.T, strict=True):
            if (of_symbol <= best).all():
                break
            lengths = self.length_block(step, keys_and_values, memory, FIRST_ID + symbol[:, None])
            of_length, repeats = lengths[:, -1].max(-1)
            tokens = torch.where(
                of_symbol + of_length > best, FIRST_ID + symbol * self.max_run + repeats, tokens
            )
            best = best.maximum(of_symbol + of_length)
        return best, tokens

    def log_probs(self, prefix: Tensor, memory: Memory, tokens: Tensor) -> Tensor:
        """The log-probability (B, T) of `tokens` alone, which needs the lengths of one symbol, not all."""
        step = self._read(prefix, memory, None)
        chosen = describe_runs(tokens, self.max_run)
        length: Tensor | float = 0.0
        if self.max_run > 1:
            keys_and_values = self.length_block.attention.project(memory.last_hidden_state)
            lengths = self.length_block(step, keys_and_values, memory, chosen.symbol)
            length = lengths.gather(-1, (chosen.length - 1).clamp(min=0)[..., None])[..., 0]
        symbol = self._point(step, memory).gather(-1, chosen.symbol[..., None])[..., 0]
        return symbol + length * (chosen.length > 0)

    def _read(self, prefix: Tensor, memory: Memory, cache: EncoderDecoderCache | None) -> Step:
        start = cached_length(cache)
        facts, states = Facts(*memory.facts.unbind(1)), memory.last_hidden_state
        runs = describe_runs(prefix, self.max_run)
        symbols = self.count_symbols(facts)
        totals = (functional.one_hot(runs.symbol, symbols) * runs.length[..., None]).cumsum(1)[:, start:]
        symbol, length, total = runs.symbol[:, start:], runs.length[:, start:], runs.total[:, start:]
        position = torch.arange(start, prefix.shape[1], device=prefix.device).expand_as(symbol)

        symbol_states = group_means(facts.symbol, symbols, facts.token != PAD, states.dtype) @ states
        counts = [length, total.clamp(max=MAX_COUNT), position.clamp(max=MAX_COUNT)]
        hidden = self.run_embedding(torch.stack(counts, -1))
        hidden = hidden + gather_rows(self.symbol_input(symbol_states), symbol)

        aligned = facts.position[:, None] == position[..., None]
        follows = facts.previous_symbol[:, None] == symbol[..., None]
        features = [aligned, aligned & _agrees_so_far(prefix, facts)[:, None], follows]
        features += self.more_features(prefix, facts, start)
        if self.last_runs_input is not None:
            # For each support token: how many of its symbol I have written, less its own running total.
            lead = totals.gather(2, facts.symbol[:, None].expand_as(aligned)) - facts.total[:, None]
            same = facts.symbol[:, None] == symbol[..., None]
            features += [
                follows & (facts.previous_total[:, None] == total[..., None]),
                lead < 0,
                lead == -facts.length[:, None],  # it is the next run due of its symbol
                same & (lead < 0),
                same & (lead == 0),
                same & (lead > 0),
            ]
        pairs = (torch.stack(features, 2) & (facts.token != PAD)[:, None, None]).to(states.dtype)
        if self.last_runs_input is not None:
            last_runs = (pairs[:, :, -OUTCOMES:] * facts.is_last[:, None, None]).flatten(1, 2) @ states
            hidden = hidden + self.last_runs_input(last_runs.view(*symbol.shape, -1) / 4)
        return Step(self.stack(hidden, memory, cache, pairs), pairs, totals, symbol_states, facts)

    def count_symbols(self, facts: Facts) -> int:
        return self.symbols

    def guesses(self, unspent: Tensor, symbols: int, memory: Memory) -> Tensor:
        """Each symbol's part, from the end token on, of the attention (B, Q, 1) that falls on no support."""
        return unspent / (symbols - END)

    def more_features(self, prefix: Tensor, facts: Facts, start: int) -> list[Tensor]:
        """A subclass's own pair features, each (B, Q, K)."""
        return []

    def _point(self, step: Step, memory: Memory) -> Tensor:
        """Log-probabilities (B, Q, symbols): attention over the supports' tokens, summed by symbol.

        Attention to anything else is shared out evenly, so a symbol that no support has can only be guessed.
        """
        states = memory.last_hidden_state
        scores = (self.pointer_query(step.hidden) * states.shape[-1] ** -0.5) @ states.mT
        scores = scores + (self.pointer_pair_query(step.hidden)[:, :, None] @ step.pairs)[:, :, 0]
        weights = scores.float().masked_fill(~memory.mask[:, None], MASKED).softmax(-1)
        mass = weights.new_zeros(step.totals.shape)
        mass = mass.scatter_add(2, step.facts.symbol[:, None].expand_as(weights), weights)
        chances = mass[..., END:] + self.guesses(mass[..., PAD, None], mass.shape[-1], memory)
        return functional.pad((chances + 1e-12).log(), (END, 0), value=MASKED)


def _agrees_so_far(prefix: Tensor, facts: Facts) -> Tensor:
    """(B, K): the tokens before this one in its support are the ones that I wrote."""
    mine = prefix.gather(1, (facts.position + 1).clamp(max=prefix.shape[1] - 1))
    differs = (mine != facts.token).long()
    before = differs.cumsum(1) - differs
    support_start = torch.arange(before.shape[1], device=prefix.device) - facts.position
    return before == before.gather(1, support_start)


class LengthBlock(nn.Module):
    """Predicts how long a run of a given symbol is, from the supports' runs of that symbol."""

    def __init__(self, config: InContextConfig, pair_features: int) -> None:
        super().__init__()
        width = config.hidden_size
        self.symbol_input = nn.Linear(width, width, bias=False)
        self.total_embedding = nn.Embedding(MAX_COUNT + 1, width)
        self.residual = Residual(config)
        self.attention = Attention(config, pair_features)
        self.feed_forward = FeedForward(config)
        self.norm = final_norm(config)
        self.head = nn.Linear(width, config.max_run)

    def forward(
        self, step: Step, keys_and_values: tuple[Tensor, Tensor], memory: Memory, symbol: Tensor
    ) -> Tensor:
        """Log-probabilities (B, Q, max_run) for runs of `symbol` (B, Q)."""
        total = step.totals.gather(2, symbol[..., None])[..., 0].clamp(max=MAX_COUNT)
        hidden = step.hidden + self.total_embedding(total)
        hidden = hidden + self.symbol_input(gather_rows(step.symbol_states, symbol))
        theirs = step.facts.symbol[:, None]
        visible = ((theirs == symbol[..., None]) | (theirs == PAD)) & memory.mask[:, None]
        bias = torch.where(visible, 0.0, MASKED)[:, None]
        hidden = self.residual(
            hidden, lambda normed: self.attention(normed, *keys_and_values, bias, step.pairs)
        )
        return self.head(self.norm(self.feed_forward(hidden))).float().log_softmax(-1)
