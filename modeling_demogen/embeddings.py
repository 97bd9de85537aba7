"""The tables that turn words, tokens and entities into vectors of width D, and the head that goes back.

Each table whose size follows the data is marked with `indexed`, so that it can follow a new vocabulary.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

from torch import Tensor, nn
from torch.nn import functional

from .configuration_demogen import Seq2SeqConfig
from .episodes import END
from .layers import MASKED

# The parts of a table's axis. A number is that many entries, whatever the data.
Axis = Sequence[int | str]
WORDS = "words"  # with the special tokens, as are the next two
SYMBOLS = "symbols"
TOKENS = "tokens"  # a decoder's vocabulary
CHOICES = "choices"  # the same from the end token on
OFFSETS = "offsets"  # the distances that a frame tells apart
Table = TypeVar("Table", bound=nn.Module)


def values_of(column: int) -> str:
    """The part of an axis that has one entry for each value of an attribute."""
    return f"values {column}"


def indexed(table: Table, rows: Axis = (), columns: Axis = ()) -> Table:
    """Mark what the axes of a table's weight stand for, so that entries can follow a changed vocabulary."""
    vars(table)["axes"] = (rows, columns)
    return table


def word_table(config: Seq2SeqConfig, width: int, kind: type[nn.Embedding] = nn.Embedding) -> nn.Embedding:
    return indexed(kind(config.word_vocab_size, width), [WORDS])


def token_table(config: Seq2SeqConfig) -> nn.Embedding:
    return indexed(nn.Embedding(config.vocab_size, config.hidden_size), [TOKENS])


class SummedEmbedding(nn.Module):
    """One table for each column of whole numbers, summed.

    This spans the same functions as the paper's embeddings, which are concatenated and then projected.
    """

    def __init__(self, sizes: list[int], width: int) -> None:
        super().__init__()
        self.lasts = [size - 1 for size in sizes]
        self.starts = list(accumulate(sizes, initial=0))
        self.table = nn.Embedding(max(1, self.starts.pop()), width)

    def forward(self, columns: Tensor) -> Tensor:
        """(..., columns) to (..., D). A number past its table, such as a far row, takes the last entry."""
        weight = self.table.weight
        if not self.starts:
            return weight.new_zeros(*columns.shape[:-1], weight.shape[1])
        indices = (columns.minimum(columns.new_tensor(self.lasts)) + columns.new_tensor(self.starts)).flatten(
            0, -2
        )
        summed = functional.embedding_bag(indices, weight, mode="sum") * len(self.starts) ** -0.5
        return summed.unflatten(0, columns.shape[:-1])


def attribute_embedding(config: Seq2SeqConfig, columns: Sequence[int] | None = None) -> SummedEmbedding:
    """For these columns of `entities`, or for all attributes. Each has one more entry, for "absent"."""
    columns = range(len(config.attribute_sizes)) if columns is None else columns
    summed = SummedEmbedding([config.attribute_sizes[column] + 1 for column in columns], config.hidden_size)
    indexed(summed.table, [part for column in columns for part in (1, values_of(column))])
    return summed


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
        self.place = attribute_embedding(config)
        self.patch = PatchEmbedding(config, config.hidden_size)

    def forward(self, entities: Tensor) -> Tensor:
        return self.place(entities[..., : -self.patch.values]) + self.patch(entities)


def looks_embedding(config: Seq2SeqConfig) -> nn.Module:
    """Maps the `described_columns` of entities to (..., D)."""
    if config.patch_values:
        return PatchEmbedding(config, config.hidden_size)
    return attribute_embedding(config, config.columns("named") + config.columns("number"))


def entity_embedding(config: Seq2SeqConfig) -> nn.Module:
    """Maps entities (..., columns) to (..., D)."""
    if config.patch_values:
        return PlacedPatchEmbedding(config)
    return attribute_embedding(config)


class TokenHead(nn.Linear):
    """Logits over a vocabulary in which padding and the start token can never be chosen."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__(config.hidden_size, config.vocab_size - END)
        indexed(self, [CHOICES])

    def forward(self, hidden: Tensor) -> Tensor:
        return functional.pad(super().forward(hidden).float(), (END, 0), value=MASKED)
