"""The neural composer: the fast in-context model, shown only the three answers of one square."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import EncoderDecoderCache

from .configuration_demogen import InContextConfig
from .embeddings import SummedEmbedding
from .episodes import END, FIRST_ID, PAD, START, describe_runs
from .layers import Memory
from .modeling_icl import Facts, SupportEncoder
from .modeling_pointer import PointerDecoder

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
