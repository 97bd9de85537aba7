"""How the reader sees a picture: which words fit each patch, and how patches compare.

A match maps words (B, T) and patches (B, N, columns) to what `modeling_reader.ValueMatch` gives for states.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_demogen import BootstrapConfig
from .embeddings import PatchEmbedding, word_table
from .episodes import FIRST_ID
from .layers import ZeroEmbedding

CHANNELS = 3
PATCH_FEATURES = 24
PATCH_MEASURES = 2
SHAPE_SIDE = 6  # samples across a shape
SHAPE_NOISE = 0.15  # in training. It hides the blur that would tell a small shape from a large one.
NAMING_PRICE = 0.02  # nats a word
SAME_SIZE = 1.1  # the largest ratio of two extents that count as equal


def patch_match(config: BootstrapConfig) -> nn.Module:
    if not config.splits_patches:
        return PatchMatch(config)
    return TraitMatch(config) if config.scales_patches else SplitPatchMatch(config)


class TraitMatch(nn.Module):
    """As in a state, a word speaks of colour, of shape or of neither, and sizes are only compared.

    A shape is seen at one scale, so that "small" cannot come to mean certain outlines.
    """

    word_features, pair_features = 4, 3

    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        self.values, inner = config.patch_values, config.hidden_size
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(size, inner), nn.GELU(), nn.Linear(inner, PATCH_FEATURES))
            for size in (CHANNELS, SHAPE_SIDE**2)
        )
        self.lexicon = word_table(config, 2 * PATCH_FEATURES, ZeroEmbedding)
        self.topics = word_table(config, 3, ZeroEmbedding)

    def forward(self, words: Tensor, entities: Tensor) -> tuple[Tensor, list[Tensor]]:
        fit, extent = self.fit_and_extent(words, entities)
        topics = self.topics_of(words)[:, :, None]
        own, is_less = topics * fit.sigmoid(), extent[:, :, None] > SAME_SIZE * extent[:, None]
        return torch.cat([own, topics - own], -1), [is_less, ~(is_less | is_less.mT), is_less.mT]

    def fit_and_extent(self, words: Tensor, entities: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (B, T, N, 2) that each word fits each patch's colour and its shape, and sizes (B, N)."""
        colour, outline = colour_and_outline(entities[..., -self.values :].float())
        shape, extent = shape_and_extent(outline)
        if self.training:
            shape = shape + SHAPE_NOISE * torch.randn_like(shape)
        # Centred, or what all patches share would drown what tells them apart.
        parts = 4 * colour.abs() - 2, 4 * (shape - shape.mean(-1, keepdim=True))
        seen = zip(self.blocks, parts, strict=True)
        features = torch.stack([block(part.to(self.topics.weight.dtype)) for block, part in seen], -2)
        meanings = self.lexicon(words).unflatten(-1, (2, -1))
        return torch.einsum("btpf,bnpf->btnp", meanings, features.tanh()), extent

    def price(self, words: Tensor) -> Tensor:
        """(B,), for speaking of looks. Were that free, "the" would show which looks are never meant."""
        return NAMING_PRICE * self.topics_of(words).sum((1, 2))

    def topics_of(self, words: Tensor) -> Tensor:
        """(B, T, 2): how far each word speaks of colour, and of shape."""
        return (4 * self.topics(words)).softmax(-1)[..., 1:] * (words >= FIRST_ID)[..., None]


def shape_and_extent(outline: Tensor) -> tuple[Tensor, Tensor]:
    """Outlines (..., pixels) as the square that just holds each (..., samples), and its side (...)."""
    side = round(outline.shape[-1] ** 0.5)
    pixels = outline.reshape(-1, 1, side, side)
    shadows = torch.cat([pixels.amax(2), pixels.amax(3)], 1)  # on the x and the y axis
    spans = shadows.sum(-1).clamp(min=1e-6)
    centres = shadows @ _middles(side, outline) / spans
    extent = spans.amax(1)
    across = _middles(SHAPE_SIDE, outline)
    grid = torch.stack(torch.meshgrid(across, across, indexing="xy"), -1)
    grid = grid * (extent / side)[:, None, None, None] + centres[:, None, None]
    shape = functional.grid_sample(pixels, grid.to(pixels.dtype), align_corners=False)
    return shape.view(*outline.shape[:-1], -1), extent.view(outline.shape[:-1])


def _middles(count: int, like: Tensor) -> Tensor:
    """Of `count` equal parts of the range from -1 to 1."""
    return (2 * torch.arange(count, device=like.device, dtype=like.dtype) + 1) / count - 1


class PatchMatch(nn.Module):
    """Words may fit anything about a patch."""

    word_features, pair_features = PATCH_FEATURES, 2 * PATCH_MEASURES

    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        self.patch = PatchEmbedding(config, config.hidden_size)
        self.features = nn.Linear(config.hidden_size, PATCH_FEATURES + PATCH_MEASURES)
        self.lexicon = word_table(config, PATCH_FEATURES, ZeroEmbedding)

    def forward(self, words: Tensor, entities: Tensor) -> tuple[Tensor, list[Tensor]]:
        features, measures = self.features(self.patch(entities)).split([PATCH_FEATURES, PATCH_MEASURES], -1)
        return 2 * self.lexicon(words)[:, :, None] * features.tanh()[:, None], _compared(measures)


def colour_and_outline(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Patches (..., pixels * CHANNELS) as their strongest pixel (..., CHANNELS), and each pixel's strength
    (..., pixels) beside that one. Painting a thing in another colour changes only the first.
    """
    ink = patches.unflatten(-1, (-1, CHANNELS)) / 255
    strengths = ink.square().sum(-1).sqrt()
    most, place = strengths.max(-1, keepdim=True)
    return ink.take_along_dim(place[..., None], -2)[..., 0, :], strengths / most.clamp(min=1e-6)


class SplitPatches(nn.Module):
    """Embeds a patch's colour and its outline apart, so that no pair of the two is learned as a whole."""

    def __init__(self, config: BootstrapConfig, width: int) -> None:
        super().__init__()
        self.values, inner = config.patch_values, config.hidden_size
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(size, inner), nn.GELU(), nn.Linear(inner, width))
            for size in (CHANNELS, self.values // CHANNELS)
        )

    def apart(self, entities: Tensor) -> Tensor:
        """(..., columns) to (..., 2, width)."""
        parts = colour_and_outline(entities[..., -self.values :].to(next(self.parameters()).dtype))
        return torch.stack([block(2 * part) for block, part in zip(self.blocks, parts, strict=True)], -2)

    def forward(self, entities: Tensor) -> Tensor:
        return self.apart(entities).sum(-2)


class SplitPatchMatch(nn.Module):
    """Words may fit a patch's colour and its outline, which shows its size too."""

    word_features, pair_features = 4, 2 * PATCH_MEASURES

    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        self.patch = SplitPatches(config, PATCH_FEATURES + PATCH_MEASURES)
        self.lexicon = word_table(config, 2 * PATCH_FEATURES, ZeroEmbedding)

    def forward(self, words: Tensor, entities: Tensor) -> tuple[Tensor, list[Tensor]]:
        features, measures = self.patch.apart(entities).split([PATCH_FEATURES, PATCH_MEASURES], -1)
        meanings = self.lexicon(words).unflatten(-1, (2, -1))
        fit = torch.einsum("btpf,bnpf->btnp", meanings, features.tanh())
        return torch.cat([fit - 2, -fit - 2], -1).sigmoid(), _compared(measures[:, :, 1])


def _compared(measures: Tensor) -> list[Tensor]:
    """For each of `measures` (B, N, M), whether another entity has clearly more, and whether clearly less."""
    excess = 2 * (measures[:, None] - measures[:, :, None])
    return list(torch.cat([excess - 1, -excess - 1], -1).sigmoid().unbind(-1))
