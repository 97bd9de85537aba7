"""The fast in-context model, and the composer, which is the same shown only the answers of one square.

The decoder points at a symbol in the supports, then picks a length.

No action symbol has an embedding. A symbol is known only by the tokens that share it, so renaming the
symbols renames the answer and changes nothing else. The paper hopes for that from its permuter.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import EncoderDecoderCache

from .configuration_demogen import InContextConfig
from .episodes import END, FIRST_ID, PAD, START, describe_runs
from .layers import (
    MASKED,
    WORDS,
    Attention,
    DecoderStack,
    Encoder,
    EncoderStack,
    FeedForward,
    Layer,
    Memory,
    OutputProjection,
    Residual,
    SummedEmbedding,
    add_positions,
    cached_length,
    entity_embedding,
    final_norm,
    gather_rows,
    indexed,
    squeeze_order,
    word_table,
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


CORNERS = 3
COMPARED = 4  # of each comparison between two corners
ABSENT = FIRST_ID  # the episode's own number for every symbol that its supports lack
ECHOES = (2, 4)  # lengths of the stretches by which the decoder finds its place in a corner


def _renumbered(tokens: Tensor, numbers: Tensor, max_run: int) -> Tensor:
    """Tokens (B, ...) with each symbol replaced by its entry in `numbers` (B, symbols)."""
    run = (tokens - FIRST_ID).clamp(min=0)
    symbol = numbers.gather(1, FIRST_ID + run.flatten(1) // max_run).view_as(tokens)
    return torch.where(tokens >= FIRST_ID, FIRST_ID + (symbol - FIRST_ID) * max_run + run % max_run, tokens)


def _count_symbols(facts: Facts) -> int:
    return max(ABSENT, int(functional.pad(facts.symbol, (0, 1)).max())) + 1


def _corners(input_ids: Tensor, support_input_ids: Tensor, tokens: Tensor) -> Tensor:
    """(B, CORNERS, L): the answers of the first three supports, not counting a draft.

    Of the two near corners, the one whose length is closer to the far corner's comes first.
    """
    longest = max(input_ids.shape[-1], support_input_ids.shape[-1])
    own, first = (
        functional.pad(ids, (0, longest - ids.shape[-1])) for ids in (input_ids, support_input_ids[:, 0])
    )
    has_draft = (own == first).all(-1, keepdim=True) & own.any(-1, keepdim=True)
    rows = torch.arange(len(tokens), device=tokens.device)[:, None]
    places = torch.arange(CORNERS, device=tokens.device)
    tokens = functional.pad(tokens, (0, 0, 0, CORNERS))[rows, places + has_draft]
    lengths = (tokens != PAD).sum(-1)
    growth = (lengths - lengths[:, 2:]).abs()
    swapped = (growth[:, :1] > growth[:, 1:2]) & (places < 2)
    return tokens[rows, places ^ swapped.long()]


class SquareEncoder(SupportEncoder):
    """The composer's. It numbers only the episode's symbols, so its cost is free of the vocabulary."""

    def __init__(self, config: InContextConfig) -> None:
        super().__init__(config)
        self.place_embedding = SummedEmbedding([CORNERS * COMPARED] * 4, config.hidden_size)

    def forward(
        self,
        input_ids: Tensor,
        entities: Tensor,
        support_input_ids: Tensor | None = None,
        support_action_ids: Tensor | None = None,
        support_entities: Tensor | None = None,
        **kwargs: Any,
    ) -> Memory:
        """The supports are a square's two near corners, and then its far one."""
        if support_input_ids is None or support_action_ids is None:
            tokens = input_ids.new_zeros(len(input_ids), CORNERS, 1)
        else:
            tokens = _corners(input_ids, support_input_ids, support_action_ids)
        symbol = describe_runs(tokens, self.max_run).symbol.flatten(1)
        present = tokens.new_zeros(len(tokens), self.symbols).scatter(1, symbol, 1)[:, FIRST_ID:]
        special = torch.arange(FIRST_ID, device=tokens.device).expand(len(tokens), -1)
        numbers = torch.cat([special, ABSENT + present * present.cumsum(1)], 1)
        tokens = _renumbered(tokens, numbers, self.max_run)
        runs, mask, facts = self._encode_runs(tokens, self.place_embedding(self._compare(tokens)))
        return Memory(
            last_hidden_state=torch.cat([self.blank.weight.expand(len(tokens), 1, -1), runs], 1),
            mask=functional.pad(mask, (1, 0), value=True),
            facts=functional.pad(facts, (1, 0)),
            symbols=numbers,
        )

    def count_symbols(self, facts: Facts) -> int:
        return _count_symbols(facts)

    def _compare(self, tokens: Tensor) -> Tensor:
        """(B, CORNERS, L, 4): each token's corner, with two comparisons to each other corner.

        One says whether the token is in a start or an end that the two share. The other says whether the
        other corner has none of its symbol, fewer, as many or more.
        """
        runs = describe_runs(tokens, self.max_run)
        position = torch.arange(tokens.shape[-1], device=tokens.device)
        from_end = ((tokens != PAD).sum(-1, keepdim=True) - 1 - position) % tokens.shape[-1]
        backwards = tokens.gather(-1, from_end)
        totals = tokens.new_zeros(*tokens.shape[:2], int(runs.symbol.max()) + 1)
        totals = totals.scatter_add(2, runs.symbol, runs.length)
        own, columns = totals.gather(2, runs.symbol), []
        for shift in (1, 2):
            starts_alike = (tokens == tokens.roll(shift, 1)).cumprod(-1)
            ends_alike = (backwards == backwards.roll(shift, 1)).cumprod(-1).gather(-1, from_end)
            theirs = totals.roll(shift, 1).gather(2, runs.symbol)
            columns += [2 * starts_alike + ends_alike, (theirs > 0) * (2 + (theirs - own).sign())]
        corner = torch.arange(CORNERS, device=tokens.device)[:, None, None]
        return torch.stack(columns, -1) + COMPARED * corner


class SquareDecoder(PointerDecoder):
    def __init__(self, config: InContextConfig) -> None:
        super().__init__(config, len(ECHOES))

    def forward(self, prefix: Tensor, memory: Memory, cache: EncoderDecoderCache | None = None) -> Tensor:
        own = super().forward(_renumbered(prefix, memory.symbols, self.max_run), memory, cache)
        tokens = torch.arange(FIRST_ID + (self.symbols - FIRST_ID) * self.max_run, device=prefix.device)
        tokens = _renumbered(tokens.expand(len(prefix), -1), memory.symbols, self.max_run)
        return own.gather(2, tokens[:, None].expand(-1, own.shape[1], -1))

    def likeliest(self, prefix: Tensor, memory: Memory, cache: EncoderDecoderCache) -> tuple[Tensor, Tensor]:
        best, own = super().likeliest(_renumbered(prefix, memory.symbols, self.max_run), memory, cache)
        # Each of the episode's numbers goes back to the first symbol that has it.
        numbers = torch.arange(int(memory.symbols.max()) + 1, device=prefix.device)
        symbols = (memory.symbols[:, None] == numbers[:, None]).byte().argmax(-1)
        return best, _renumbered(own[:, None], symbols, self.max_run)[:, 0]

    def log_probs(self, prefix: Tensor, memory: Memory, tokens: Tensor) -> Tensor:
        prefix, tokens = (_renumbered(one, memory.symbols, self.max_run) for one in (prefix, tokens))
        return super().log_probs(prefix, memory, tokens)

    def count_symbols(self, facts: Facts) -> int:
        return _count_symbols(facts)

    def guesses(self, unspent: Tensor, symbols: int, memory: Memory) -> Tensor:
        """A guess is the end, or one of the symbols that the corners lack."""
        absent = (memory.symbols == ABSENT).sum(1)[:, None, None]
        symbol = torch.arange(END, symbols, device=absent.device)
        return unspent * (((symbol == END) | (symbol == ABSENT) & (absent > 0)) / (1 + absent))

    def more_features(self, prefix: Tensor, facts: Facts, start: int) -> list[Tensor]:
        """Whether the last few tokens that I wrote are those before each token of the corners."""
        earlier = torch.where(facts.position > 0, facts.token.roll(1, 1), START)
        recent = max(0, start + 1 - max(ECHOES))
        same, opens = prefix[:, recent:, None] == earlier[:, None], (facts.position == 0)[:, None]
        matches, features = same, []
        for length in range(2, max(ECHOES) + 1):
            matches = same & (functional.pad(matches[:, :-1, :-1], (1, 0, 1, 0)) | opens)
            if length in ECHOES:
                features.append(matches[:, start - recent :])
        return features
