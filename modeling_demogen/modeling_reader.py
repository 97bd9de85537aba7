"""The reading bootstrap's encoder. Its decoder is told a referent and a manner, and sees no word.

The reader finds the referent. Every entity reads the instruction from its last word to its first, with one
step shared by all words, and at each word may ask the other entities how they stand. So a clause is read
alike wherever it comes, and however many there are.

The manner is a few numbers that say what to do, apart from which entity to do it to.

Shapes use T for words and N for entities, and are otherwise as in `layers`.
"""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_demogen import BootstrapConfig, Seq2SeqConfig
from .embeddings import WORDS, indexed, looks_embedding, values_of, word_table
from .episodes import FIRST_ID, PAD, START, describe_runs
from .frame import EDGES, Frame, end_of, without_agent
from .layers import MASKED, Encoder, Layer, Memory, ZeroEmbedding
from .modeling_patches import SplitPatches, TraitMatch, patch_match

HEADS = 4
STEPS = 6  # pair features: one cell less, the same or one more, in rows and in columns
QUIET = 2.0  # taken off every attention logit, so that an entity starts by hearing few others
RELUCTANCE = 1.0  # taken off every gate, so that it starts by remembering
EMPTIED_SHARE = 0.25  # of training's episodes, which are read a second time without their referent
RUNNER_UP = 0.1  # the chance that another entity then fits, as the next smallest does
CLOSING_STEPS = 2  # after the first word, for what can be settled only once all words are read


class Lexicon(ZeroEmbedding):
    """Each word spreads one unit of belief over "none" and all named values."""

    def __init__(self, config: BootstrapConfig) -> None:
        named = config.columns("named")
        sizes = [config.attribute_sizes[column] for column in named]
        super().__init__(config.word_vocab_size, 1 + sum(sizes))
        self.named, self.sizes = named, sizes
        indexed(self, [WORDS], [1, *map(values_of, named)])

    def beliefs(self, words: Tensor) -> Tensor:
        """(B, T) to (B, T, 1 + values)."""
        return (4 * self(words)).softmax(-1)

    def fit(self, belief: Tensor, entities: Tensor) -> Tensor:
        """(B, T, N, 2 * attributes): belief in an entity's own value of each attribute, and in the others."""
        values = entities[..., self.named]
        places = (values + values.new_tensor(list(accumulate(self.sizes[:-1], initial=0)))).flatten(1)
        own = belief.gather(2, places[:, None].expand(-1, belief.shape[1], -1)).unflatten(2, values.shape[1:])
        own = own * (values > 0)[:, None]
        total = torch.stack([part.sum(-1) for part in belief[..., 1:].split(self.sizes, -1)], -1)
        return torch.cat([own, total[:, :, None] - own], -1)


class ValueMatch(nn.Module):
    """Compares named entities. It never shows a value, so none can be learned to be "never the target"."""

    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        self.named, self.numbers = config.columns("named"), config.columns("number")
        self.cell = config.columns("row") + config.columns("column")
        self.lexicon = Lexicon(config)
        self.word_features = max(1, 2 * len(self.named))
        self.pair_features = len(self.named) + 4 * len(self.numbers)

    def forward(self, words: Tensor, entities: Tensor) -> tuple[Tensor, list[Tensor]]:
        """How each word fits each entity (B, T, N, word_features), and features (B, N, N) of pairs."""
        pairs = [entities[:, :, None, column] == entities[:, None, :, column] for column in self.named]
        offset = entities[:, :, None, self.cell] - entities[:, None, :, self.cell]
        for column in self.numbers:
            own, other = entities[:, :, None, column], entities[:, None, :, column]
            is_within = ((offset >= 0) & (offset < other[..., None])).all(-1)
            pairs += [other < own, other == own, other > own, is_within]

        belief = self.lexicon.beliefs(words)
        if not self.named:
            return belief[..., None].expand(-1, -1, entities.shape[1], -1), pairs
        return self.lexicon.fit(belief, entities), pairs


class ReaderStep(Layer):
    """Every entity reads one word."""

    is_recorded = False  # its rows are sorted by length, and those without the word are left out

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.step = nn.Linear(inputs, 2 * width, bias=False)

    def forward(
        self, state: Tensor, voices: Tensor, question: Tensor, features: Tensor, fit: Tensor, word: Tensor
    ) -> Tensor:
        asked = torch.bmm(question, features).unflatten(-1, (state.shape[1], -1))
        heard = (asked + voices).sigmoid().sum(-1)
        inputs = torch.cat([state, heard.mT, fit], -1).to(state.dtype)
        gate, proposal = (self.step(inputs) + word).to(state.dtype).chunk(2, -1)
        return torch.lerp(state, proposal.tanh(), gate.sigmoid())


class Reader(nn.Module):
    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        self.width = width = config.reader_size
        self.cell = config.columns("row") + config.columns("column")
        match: Any = patch_match(config) if config.patch_values else ValueMatch(config)
        self.match = match
        features = STEPS + match.pair_features + 2  # the last two are "itself" and "anyone"
        self.word_input = word_table(config, 2 * width, ZeroEmbedding)
        self.relation_lexicon = word_table(config, HEADS * features, ZeroEmbedding)
        self.own_weights = word_table(config, HEADS * (features - STEPS), ZeroEmbedding)
        self.usual_weights = nn.Embedding(HEADS, features)
        inputs = width + HEADS + match.word_features
        self.layers = ReaderStep(inputs, width)
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, input_ids: Tensor, entities: Tensor, allowed: Tensor | None = None) -> Any:
        """Logits (B, N) for being the referent. `entities` (B, N, columns) are without the agent.

        Training says which are `allowed` (B, N) to be it, and gets their logits and the loss (B,).
        """
        return (
            self._read(input_ids, entities) if allowed is None else self._lesson(input_ids, entities, allowed)
        )

    def _lesson(self, input_ids: Tensor, entities: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
        """It learns to pick the best entity, to say of each by itself whether it fits, and that none may.

        With no entity allowed, any will do, and the loss is zero.
        """
        rows, is_known = len(entities), allowed.any(1)
        emptied = (torch.rand(rows, device=entities.device) < EMPTIED_SHARE).nonzero()[:, 0]
        without = entities[emptied] * ~allowed[emptied, :, None]
        both = self._read(torch.cat([input_ids, input_ids[emptied]]), torch.cat([entities, without]))
        logits, left = both[:rows], both[rows:]
        kept = logits.masked_fill(~allowed & is_known[:, None], MASKED)
        best = kept.logsumexp(1)
        alone = functional.softplus(-best) + (functional.softplus(logits) * ~allowed).sum(1)
        none_fits = (-functional.softplus(left).sum(1)).exp()
        loss = (logits.logsumexp(1) - best + alone).index_add(
            0, emptied, -(RUNNER_UP + (1 - RUNNER_UP) * none_fits).log()
        )
        if isinstance(self.match, TraitMatch):
            loss = loss + self.match.price(input_ids)
        return kept, loss * is_known

    def _read(self, input_ids: Tensor, entities: Tensor) -> Tensor:
        # Longest first, so that the rows which have a word at some place are the first rows.
        order = (input_ids == PAD).sum(1).argsort(stable=True)
        words, entities = functional.pad(input_ids[order], (CLOSING_STEPS, 0), value=START), entities[order]
        present = entities.any(-1)
        fits, pairs = self.match(words, entities)
        features = self._pair_features(entities, pairs)
        absent, scorer = torch.where(present, -QUIET, MASKED)[:, None, None], 4 * self.score.weight[0]
        reluctance = functional.pad(fits.new_full((self.width,), RELUCTANCE), (0, self.width))
        steps = zip(
            (words != PAD).sum(0).tolist(),
            self._questions(words).unbind(1),
            (2 * fits).unbind(1),
            (2 * self.word_input(words) - reluctance)[:, :, None].unbind(1),
            strict=True,
        )

        state = fits.new_zeros(0, present.shape[1], self.width)
        for rows, *given in reversed([step for step in steps if step[0]]):
            # Every call counts here, and most of all in the gradient.
            if rows > len(state):
                state = functional.pad(state, (0, 0, 0, 0, 0, rows - len(state)))
            question, fit, word = (each[:rows] for each in given) if rows < len(words) else given
            # An entity tells others only the score that would pick it, so any phrase is read like the whole.
            voices = (state @ scorer).view(rows, 1, 1, -1) + absent[:rows]
            state = self.layers(state, voices, question, features[:rows], fit, word)
        return (state @ scorer).float().masked_fill(~present, MASKED)[order.argsort()]

    def _pair_features(self, entities: Tensor, pairs: list[Tensor]) -> Tensor:
        """(B, F, N * N), for each listener and then each sender."""
        offset = entities[:, :, None, self.cell] - entities[:, None, :, self.cell]
        steps = [offset[..., axis] == step for axis in (0, 1) for step in (-1, 0, 1)]
        anyone = torch.ones_like(steps[0])
        features = [*steps, *pairs, anyone.triu().tril(), anyone]
        return torch.stack([feature.to(self.score.weight.dtype) for feature in features], 1).flatten(2)

    def _questions(self, words: Tensor) -> Tensor:
        """Each word's weights (B, T, HEADS, F) on the pair features.

        A word names one feature or none, and three words in a row add up. So two directions make a third,
        and a direction that training only has beside others keeps its own meaning.
        """
        logits = 4 * self.relation_lexicon(words).unflatten(-1, (HEADS, -1))
        named = functional.pad(logits, (0, 1), value=1.0).softmax(-1)[..., :-1]
        named = functional.pad(12 * named * (words >= FIRST_ID)[..., None, None], (0, 0, 0, 0, 2, 0))
        own = functional.pad(8 * self.own_weights(words).unflatten(-1, (HEADS, -1)), (STEPS, 0))
        return named[:, 2:] + named[:, 1:-1] + named[:, :-2] + own + self.usual_weights.weight


MANNER_SIZE = 8
WORD_SIZE = 16
PHRASE_SIZE = 64
REACH = 2  # words on each side
# Distances between manners. Their unit is the noise that training adds, which keeps different ones apart.
CLOSE = 1.25  # a clear case of a known manner
SAME = 2.5  # no further than this, two manners are one


class MannerEncoder(nn.Module):
    """A sum over short phrases, so a phrase makes the same difference in combinations that training lacks."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.alone = word_table(config, MANNER_SIZE, ZeroEmbedding)
        self.embedding = word_table(config, WORD_SIZE, ZeroEmbedding)
        self.phrase = nn.Linear((2 * REACH + 1) * WORD_SIZE, PHRASE_SIZE)
        self.output = nn.Linear(PHRASE_SIZE, MANNER_SIZE, bias=False)

    def forward(self, input_ids: Tensor) -> Tensor:
        """Each word's part (..., T, MANNER_SIZE) of the manner, for words (..., T)."""
        present = (input_ids != PAD)[..., None]
        words = functional.pad(self.embedding(input_ids) * present, (0, 0, REACH, REACH))
        phrases = self.phrase(words.unfold(-2, 2 * REACH + 1, 1).flatten(-2))
        return (2 * self.alone(input_ids) + self.output(functional.gelu(phrases))) * present


class MannerChange(nn.Module):
    """How a support differs from its query, by a frozen copy of the bootstrap's manner encoder."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.manner = MannerEncoder(config).requires_grad_(False)
        self.block = nn.Sequential(
            nn.Linear(MANNER_SIZE + 1, PHRASE_SIZE), nn.GELU(), nn.Linear(PHRASE_SIZE, config.hidden_size)
        )

    def forward(self, input_ids: Tensor, support_input_ids: Tensor) -> Tensor:
        """(B, T) and (B, S, T') to (B, S, D)."""
        change = self.manner(support_input_ids).sum(2) - self.manner(input_ids).sum(1, keepdim=True)
        longest = max(input_ids.shape[-1], support_input_ids.shape[-1])
        own, theirs = (
            functional.pad(ids, (0, longest - ids.shape[-1])) for ids in (input_ids, support_input_ids)
        )
        is_draft = (theirs == own[:, None]).all(-1, keepdim=True)
        return self.block(torch.cat([change / 2, 3 * is_draft], -1))


# In nats an episode. With unit noise on the manner, these prices make wordings that mean the same coincide.
MANNER_PRICE = 0.01
PHRASE_PRICE = 0.01
EDGE, OTHER, REFERENT = range(3)


class ReadingEncoder(Encoder):
    input_table = "reader.word_input"

    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        width, self.max_run = config.hidden_size, config.max_run
        self.cell = config.columns("row") + config.columns("column")
        self.reader, self.manner, self.frame = Reader(config), MannerEncoder(config), Frame(config)
        self.role = nn.Embedding(3, width)
        self.described, splits = config.described_columns, config.patch_values and config.splits_patches
        self.looks = SplitPatches(config, width) if splits else looks_embedding(config)

    def forward(
        self,
        input_ids: Tensor,
        entities: Tensor,
        mirror_first_view: Tensor | None = None,
        training_labels: Tensor | None = None,
        short_sighted: Tensor | None = None,
        **kwargs: Any,
    ) -> Memory:
        """With `training_labels`, the decoder gets the entity that they reach, and the reader its loss.

        A state beyond training's grid is always `short_sighted` (B,): a far referent has no exact distance.
        """
        is_short = self.frame.is_beyond(entities)
        is_short = is_short if short_sighted is None else is_short | short_sighted
        agent, entities = entities[:, 0], without_agent(entities)
        present = entities.any(-1)
        parts = self.manner(input_ids)
        manner, loss = parts.sum(1), None
        if training_labels is None:
            logits = self.reader(input_ids, entities)
        else:
            # Several entities may share that cell.
            reached = self.reached(training_labels, agent, entities) & present
            logits, loss = self.reader(input_ids, entities, reached)
            loss = loss + MANNER_PRICE * manner.square().sum(1) + PHRASE_PRICE * parts.norm(dim=2).sum(1)
            manner = manner + torch.randn_like(manner)

        is_referent = functional.one_hot(logits.argmax(1), logits.shape[1])
        roles = self.role(functional.pad(OTHER + is_referent, (EDGES, 0), value=EDGE))
        looks = functional.pad(self.looks(entities[..., self.described]), (0, 0, EDGES, 0))
        return Memory(
            last_hidden_state=roles + 0.5 * looks,
            mask=functional.pad(present, (EDGES, 0), value=True),
            facts=self.frame.locate(
                agent, entities, mirror_first_view, is_referent.bool() & is_short[:, None]
            ),
            manner=manner,
            loss=loss,
        )

    def reached(self, labels: Tensor, agent: Tensor, entities: Tensor) -> Tensor:
        """(B, N): whether the actions end on each entity, or facing it in a world where they do that."""
        runs, heading = describe_runs(labels.clamp(min=PAD), self.max_run), self.frame.first_heading(agent)
        faces = self.frame.config.faces_referent
        rows, columns = end_of(self.frame.motions[runs.symbol], runs.length, heading, faces)
        offsets = entities[..., self.cell] - agent[:, None, self.cell]
        return (offsets[..., 0] == rows) & (offsets[..., 1] == columns)
