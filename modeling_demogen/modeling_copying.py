"""An LSTM encoder-decoder whose one softmax covers its symbols and the words of its input.

Shapes: B queries, S input words, T steps, H hidden size, V listed symbols, and C spellings of a copy.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.utils import ModelOutput

from .processing_copying import FEATURES, FIRST_WORD_ID, GRAM_IDS, GRAMS, MATCHES, NOTHING, SHAPES, UNKNOWN_ID
from .symbols import END_ID

HINTS = 4  # a word follows the cursor, is under it, comes before it, or was under it earlier
HINT_SCALE = 3.0
LEAST_LACK = 0.05
MASKED = -1e4
LEAST_PROBABILITY = 1e-12


class CopyingConfig(PreTrainedConfig):
    model_type = "demogen-copying"

    num_words: int = 0
    num_symbols: int = 1
    num_spellings: int = 1
    num_attributes: int = 0
    hidden_size: int = 128
    num_attention_heads: int = 4
    encoder_layers: int = 1
    decoder_layers: int = 2
    feed_forward_factor: int = 2
    dropout: float = 0.0


@dataclass
class CopyingOutput(ModelOutput):
    """`log_probabilities` (B, T) are those of the labels, and 0 past their end."""

    loss: Tensor | None = None
    log_probabilities: Tensor | None = None


class Cursor(NamedTuple):
    """Where in the input the answer has got to. It follows from the answer so far, and is not learned.

    Attributes:
        runs: (B, S) For how many words the input, up to here, equals the last words that were copied.
        here: (B, S) The words with the longest such run.
        visited: (B, S) The words that have been `here`.
    """

    runs: Tensor
    here: Tensor
    visited: Tensor

    @classmethod
    def at_start(cls, continues: Tensor) -> "Cursor":
        here = torch.zeros_like(continues)
        here[:, 0] = True
        return cls(here.long(), here, here)

    def after(self, written: Tensor, continues: Tensor) -> "Cursor":
        """`written` (B, S) marks the words that equal the last token. With none, the cursor stays."""
        runs = (self.runs.roll(1, -1) * continues + 1) * written
        runs = torch.where(written.any(-1, keepdim=True), runs, self.runs)
        here = runs == runs.amax(-1, keepdim=True)
        return Cursor(runs, here, self.visited | here)


def hints_from(here: Tensor, visited: Tensor, continues: Tensor) -> Tensor:
    """(B, T, S, HINTS), from a cursor's (B, T, S) and `continues` (B, S)."""
    joined = continues[:, None]
    return torch.stack([here.roll(1, -1) & joined, here, (here & joined).roll(-1, -1), visited], -1).float()


class SteadyDropout(nn.Dropout):
    """Drops the same units all along a sequence (B, T, H), which also takes far fewer random numbers."""

    def forward(self, input: Tensor) -> Tensor:
        return input * super().forward(torch.ones_like(input[:, :1])) if self.training and self.p else input


class EncoderLayer(GradientCheckpointingLayer):
    """A bidirectional LSTM. Two plain ones are several times faster on a CPU than one on packed input."""

    def __init__(self, config: CopyingConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.norm, self.dropout = nn.LayerNorm(size), SteadyDropout(config.dropout)
        self.rightward, self.leftward = (nn.LSTM(size, size // 2, batch_first=True) for _ in range(2))

    def forward(self, hidden: Tensor, mirror: Tensor) -> Tensor:
        """`mirror` (B, S, 1) is the order that reverses each instruction and leaves its padding last."""
        normed = self.norm(hidden)
        leftward = self.leftward(normed.take_along_dim(mirror, 1))[0].take_along_dim(mirror, 1)
        return hidden + self.dropout(2 * torch.cat([self.rightward(normed)[0], leftward], -1))


class StateLayer(GradientCheckpointingLayer):
    """Gives each word of a value its entity, which has seen the instruction and the other entities."""

    def __init__(self, config: CopyingConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.attributes = nn.Embedding(1 + MATCHES * config.num_attributes, size)
        self.link = nn.Linear(size, size, bias=False)
        self.value = _feed_forward(config)
        self.mix = nn.TransformerEncoderLayer(
            size, config.num_attention_heads, 2 * size, dropout=0.0, batch_first=True, norm_first=True
        )

    def forward(
        self, hidden: Tensor, is_asked: Tensor, link_ids: Tensor, entity_ids: Tensor, attribute_ids: Tensor
    ) -> Tensor:
        """`hidden` is (B, S, H), and the rest are (B, S). No weight depends on the entities' order."""
        asked = int(is_asked.sum(1).max())
        is_named = (link_ids[:, :, None] == link_ids[:, None, :asked]) & is_asked[:, None, :asked]
        named = _mean(is_named & (link_ids > 0)[..., None], hidden[:, :asked])
        values = hidden + self.attributes(attribute_ids) / 2 + self.link(named)
        values = values + self.value(values)
        owners = functional.one_hot(entity_ids)[..., 1:].to(values.dtype)  # (B, S, entities)
        entities = owners.mT @ values / owners.sum(1).clamp(min=1).sqrt()[..., None]
        is_absent = torch.cat([~is_asked[:, :asked], owners.sum(1) == 0], 1)
        mixed = self.mix(torch.cat([hidden[:, :asked], entities], 1), src_key_padding_mask=is_absent)
        words = functional.pad(mixed[:, :asked], (0, 0, 0, hidden.shape[1] - asked))
        return torch.where(is_asked[..., None], words, values + owners @ mixed[:, asked:])


class DecoderLayer(GradientCheckpointingLayer):
    """An LSTM, then attention. A later layer's LSTM remembers what this one attended to."""

    def __init__(self, config: CopyingConfig) -> None:
        super().__init__()
        size, self.heads = config.hidden_size, config.num_attention_heads
        self.norm, self.query_norm = nn.LayerNorm(size), nn.LayerNorm(size)
        self.lstm = nn.LSTM(size, size, batch_first=True)
        self.query, self.key, self.value, self.out = (nn.Linear(size, size, bias=False) for _ in range(4))
        self.dropout = SteadyDropout(config.dropout)

    def project(self, memory: Tensor) -> list[Tensor]:
        return [self._by_head(self.key(memory)), self._by_head(self.value(memory))]

    def forward(
        self, hidden: Tensor, keys: Tensor, values: Tensor, bias: Tensor, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`past` (B, 2, H) is the LSTM's state, which is also returned."""
        state = None if past is None else tuple(past.transpose(0, 1).contiguous().split(1))
        output, state = self.lstm(self.norm(hidden), state)
        hidden = hidden + self.dropout(2 * output)
        queries = self._by_head(self.query(self.query_norm(hidden)))
        weights = (queries @ keys.mT * keys.shape[-1] ** -0.5 + bias[:, None, None]).softmax(-1)
        attended = self.out((weights @ values).transpose(1, 2).flatten(2))
        return hidden + self.dropout(attended), torch.cat(state).transpose(0, 1)

    def _by_head(self, hidden: Tensor) -> Tensor:
        return hidden.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class Pointer(GradientCheckpointingLayer):
    """Reads the input before the decoder's layers, and scores its words after them."""

    def __init__(self, config: CopyingConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.read = nn.Linear(3 * size, size, bias=False)
        self.feed_forward = _feed_forward(config)
        self.query = nn.Linear(size, size, bias=False)


class Lexicon(nn.Module):
    """Guesses from each word alone which symbols it brings into the answer, and whether it is copied.

    With no context it cannot learn sentences by heart. So it still tells the decoder what the answer lacks
    when the words come in a new combination.
    """

    def __init__(self, config: CopyingConfig) -> None:
        super().__init__()
        self.brings = nn.Linear(config.hidden_size, config.num_symbols)
        self.is_copied = nn.Linear(config.hidden_size, 1)

    def forward(self, words: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The expected count of each symbol (B, V), and the log odds that each word is copied (B, S)."""
        counts = functional.softplus(self.brings(words).float() - 4) * mask[..., None]
        return counts.sum(1), (self.is_copied(words)[..., 0].float() - 1).masked_fill(~mask, MASKED)


class CopyingModel(PreTrainedModel):
    """Every table has its words, symbols, spellings or attributes last, so that it can grow at its end."""

    config: CopyingConfig

    def __init__(self, config: CopyingConfig) -> None:
        super().__init__(config)
        size = config.hidden_size
        self.words = nn.Embedding(FIRST_WORD_ID + config.num_words, size)
        self.grams = nn.EmbeddingBag(GRAM_IDS, size, mode="sum")
        self.features = nn.Linear(FEATURES, size, bias=False)
        self.lexicon = Lexicon(config)
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.state = StateLayer(config) if config.num_attributes else None
        self.symbols = nn.Embedding(1 + config.num_symbols, size)  # the first stands for any copy
        self.lacking = nn.Linear(config.num_symbols, size, bias=False)
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.pointer = Pointer(config)
        self.memory_norm, self.norm = nn.LayerNorm(size), nn.LayerNorm(size)
        self.head = nn.Linear(size, config.num_symbols)
        self.choices = nn.Linear(size, HINTS + 2 + config.num_spellings)
        self.dropout = SteadyDropout(config.dropout)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """PyTorch's own, but for inputs that training may never show, which must then count for nothing."""
        if module is self.features or module is self.grams:
            nn.init.zeros_(module.weight)
        elif module is self.words or module is self.symbols:
            nn.init.normal_(module.weight, std=0.3)

    def encode(
        self,
        input_ids: Tensor,
        gram_ids: Tensor,
        features: Tensor,
        attention_mask: Tensor,
        link_ids: Tensor,
        entity_ids: Tensor,
        attribute_ids: Tensor,
    ) -> list[Tensor]:
        """What `decode` needs of the input. Each tensor of it, as of the arguments, starts with B.

        Args:
            gram_ids: (B, S, GRAMS) Hashes of a word's characters.
            features: (B, S, FEATURES) Its shape, its place, and the number that it is part of.
            link_ids: (B, S) Equal, and above 0, for a word of the state and the words that name it.
            entity_ids: (B, S) 0 for the instruction.
            attribute_ids: (B, S) A value's attribute, and how well the instruction matches the value.
        """
        grams = self.grams(gram_ids.flatten(0, 1)).unflatten(0, input_ids.shape) / GRAMS**0.5
        hidden = self.dropout(self.words(input_ids) + grams + self.features(features))
        guesses = self.lexicon(hidden, attention_mask)
        is_asked = attention_mask & (entity_ids == 0)
        lengths = is_asked.sum(1, keepdim=True)
        places = torch.arange(int(lengths.max()), device=hidden.device)
        mirror = torch.where(places < lengths, lengths - 1 - places, places)[..., None]
        asked = hidden[:, : len(places)]
        for layer in self.encoder:
            asked = layer(asked, mirror)
        if self.state is not None:
            asked = functional.pad(asked, (0, 0, 0, hidden.shape[1] - len(places)))
            hidden = torch.where(is_asked[..., None], asked, hidden)
            asked = self.state(hidden, is_asked, link_ids, entity_ids, attribute_ids)
        memory = self.memory_norm(asked)
        bias = ~attention_mask * MASKED
        layers: Any = self.decoder
        projected = (tensor for layer in layers for tensor in layer.project(memory))
        return [*guesses, memory, bias, *projected]

    def decode(
        self,
        encoded: list[Tensor],
        previous: Tensor,
        counts: Tensor,
        hints: Tensor,
        copy_ids: Tensor,
        past: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Take T steps.

        Args:
            previous: (B, T) The id of the token before each step.
            counts: (B, T, V) How often each symbol has been written by then.
            past: (B, layers, 2, H) The LSTMs' state, if there were earlier steps.

        Returns:
            The probabilities of the symbols (B, T, V) and of the words (B, T, S), which add up to 1;
            those of the spellings (B, T, C); and the LSTMs' state.
        """
        expected, copy_odds, memory, bias, *projected = encoded
        after, here, _, visited = hints.unbind(-1)
        lacking = (expected.detach()[:, None] - counts).clamp(0, 1)
        uncopied = copy_odds.detach().sigmoid()[:, None] * (1 - visited)
        around = torch.cat([_mean(after, memory), _mean(here, memory), uncopied @ memory], -1)
        hidden = self.symbols((previous + 1) * (previous < self.config.num_symbols))
        hidden, states = self.dropout(hidden + self.lacking(lacking) + self.pointer.read(around) / 2), []
        for number, layer in enumerate(self.decoder):
            keys, values = projected[2 * number : 2 * number + 2]
            hidden, state = layer(hidden, keys, values, bias, None if past is None else past[:, number])
            states.append(state)
        hidden = self.norm(hidden + self.dropout(self.pointer.feed_forward(hidden)))
        choices = self.choices(hidden).float()
        trust, heed, spellings = choices.split([HINTS, 2, self.config.num_spellings], -1)
        symbols = self.head(hidden) + (1 + heed[..., :1]) * (lacking + LEAST_LACK).log()
        words = self.pointer.query(hidden) @ memory.mT * memory.shape[-1] ** -0.5
        words = words + (1 + heed[..., 1:]) * (uncopied + LEAST_LACK).log()
        words = words + HINT_SCALE * (hints * trust[:, :, None]).sum(-1)
        words = words.masked_fill(copy_ids[:, None, :, 0] == NOTHING, MASKED)
        sizes = [symbols.shape[-1], words.shape[-1]]
        symbols, words = torch.cat([symbols, words], -1).softmax(-1).split(sizes, -1)
        # Where training cannot tell two spellings apart, a copy stays as it was written.
        spellings = (
            spellings + functional.pad(spellings.new_full([1], 3.0), (0, spellings.shape[-1] - 1))
        ).softmax(-1)
        return symbols, words, spellings, torch.stack(states, 1)

    def forward(
        self,
        labels: Tensor,
        copy_ids: Tensor,
        continues: Tensor,
        hiding: Tensor | None = None,
        **inputs: Tensor,
    ) -> CopyingOutput:
        """The other inputs are `encode`'s.

        Args:
            labels: (B, T) A token's probability is summed over all the ways to write it.
            copy_ids: (B, S, C) The id that copying each word writes.
            continues: (B, S) Whether a word is in one text with the word before it.
            hiding: (B, S) In training, the chance that a word is shown as if it were new.
        """
        if self.training and hiding is not None:
            inputs |= _disguised(hiding, inputs["input_ids"], inputs["gram_ids"], inputs["features"])
        writes = (copy_ids[:, None] == labels[:, :, None, None]) & (labels != NOTHING)[..., None, None]
        cursors = [Cursor.at_start(continues)]
        for written in writes.any(-1).unbind(1)[:-1]:
            cursors.append(cursors[-1].after(written, continues))
        _, here, visited = (torch.stack(steps, 1) for steps in zip(*cursors, strict=True))
        previous = functional.pad(labels[:, :-1], (1, 0), value=END_ID)
        hints = hints_from(here, visited, continues)
        is_symbol = labels[..., None] == torch.arange(self.config.num_symbols, device=labels.device)
        counts = is_symbol.cumsum(1).float()
        encoded = self.encode(**inputs)
        symbols, words, spellings, _ = self.decode(
            encoded, previous, counts - is_symbol.float(), hints, copy_ids, None
        )
        copied = ((writes * spellings[:, :, None]).sum(-1) * words).sum(-1)
        found = ((symbols * is_symbol).sum(-1) + copied + LEAST_PROBABILITY).log() * (labels != NOTHING)
        is_copied = (writes.any(-1) & (labels >= self.config.num_symbols)[..., None]).any(1)
        loss = _lexicon_loss(encoded[0], counts[:, -1], encoded[1], is_copied) - found.sum()
        return CopyingOutput(loss=loss / (labels != NOTHING).sum(), log_probabilities=found)


def _disguised(hiding: Tensor, input_ids: Tensor, gram_ids: Tensor, features: Tensor) -> dict[str, Tensor]:
    """Some words lose their id. Half of those get other characters, and half of these lose their shape."""
    depth = (torch.rand_like(hiding) / hiding)[..., None]
    is_shape = torch.arange(FEATURES, device=features.device) < SHAPES
    others = torch.randint_like(gram_ids, 1, GRAM_IDS)
    return {
        "input_ids": input_ids.masked_fill(depth[..., 0] < 1, UNKNOWN_ID),
        "gram_ids": torch.where((depth < 1 / 2) & (gram_ids != UNKNOWN_ID), others, gram_ids),
        "features": features.masked_fill((depth < 1 / 4) & is_shape, 0),
    }


def _lexicon_loss(expected: Tensor, counts: Tensor, copy_odds: Tensor, is_copied: Tensor) -> Tensor:
    """Poisson's deviance for the counts (B, V), and cross-entropy for the copies (B, S)."""
    deviance = expected - counts + torch.xlogy(counts, counts) - counts * (expected + 1e-8).log()
    copies = functional.binary_cross_entropy_with_logits(copy_odds, is_copied.float(), reduction="sum")
    return deviance.sum() + copies


def _feed_forward(config: CopyingConfig) -> nn.Module:
    size, inner = config.hidden_size, config.hidden_size * config.feed_forward_factor
    return nn.Sequential(nn.LayerNorm(size), nn.Linear(size, inner), nn.ReLU(), nn.Linear(inner, size))


def _mean(chosen: Tensor, hidden: Tensor) -> Tensor:
    """Of the rows of `hidden` (B, S, H) that each row of `chosen` (B, T, S) marks. With no mark, zero."""
    weights = chosen.to(hidden.dtype)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1) @ hidden
