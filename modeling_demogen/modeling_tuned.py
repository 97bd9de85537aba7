"""A pretrained model that writes only the tokens of training's answers and of its query.

Scoring a few hundred rows in place of a whole vocabulary saves a small model half of its decoder's time.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad
from torch.nn.utils.rnn import pad_sequence

from .language_models import cache_name, causal_inputs

# T5's embeddings are 200 times as large as this, and LLaMA's a fifth. The changes to our rows are scaled by
# their table's spread over it, so that they learn at the rate that suits the layers.
_USUAL_SPREAD = 0.1


class Written(NamedTuple):
    tokens: list[int]  # without the end token
    log_probability: float
    finished: bool


class TunedModel(nn.Module):
    """Our own parameters are changes to the rows of `base`, and start at zero. Its tables stay frozen.

    Args:
        base: An encoder-decoder or a causal model, perhaps with LoRA layers.
        nearest: For each new symbol, the tokens from which its rows start.
        written: The base's tokens that any answer may have, as it may have any symbol.
    """

    def __init__(self, base: Any, nearest: Sequence[Sequence[int]], written: Sequence[int]) -> None:
        super().__init__()
        self.base = base
        table, head = base.get_input_embeddings(), base.get_output_embeddings()
        table.requires_grad_(False)
        head.requires_grad_(False)
        self.first_symbol, device = table.weight.shape[0], table.weight.device
        self._always = [*written, *range(self.first_symbol, self.first_symbol + len(nearest))]
        # The table's own `forward` may scale its rows. A last, spare row keeps the shapes with no symbols.
        groups = [torch.tensor(tokens, device=device) for tokens in (*nearest, written)]
        inputs = torch.stack([table(group).float().sum(0) / len(group) ** 0.5 for group in groups])
        symbols = [head.weight[group].float().sum(0, keepdim=True) / len(group) ** 0.5 for group in groups]
        outputs = torch.cat([head.weight[groups[-1]].float(), *symbols[:-1]])
        self.input_start, self.output_start = (
            nn.Buffer(rows, persistent=False) for rows in (inputs, outputs)
        )
        self._input_scale = table(groups[-1]).float().std().item() / _USUAL_SPREAD
        self._output_scale = outputs.std().item() / _USUAL_SPREAD
        self.input_change = nn.Parameter(torch.zeros_like(inputs))
        self.output_change = nn.Parameter(torch.zeros_like(outputs))

    @property
    def device(self) -> torch.device:
        return self.input_change.device

    @property
    def is_causal(self) -> bool:
        return not self.base.config.is_encoder_decoder

    def forward(
        self,
        sources: Sequence[Sequence[int]],
        targets: Sequence[Sequence[int]],
        copyable: Sequence[Sequence[int]],
    ) -> tuple[Tensor, Tensor]:
        """Logits of shape (target tokens, choices), and the number of the right choice for each."""
        if self.is_causal:
            # Padding is on the right, where causal attention never looks.
            rows = [[*source, *target[:-1]] for source, target in zip(sources, targets, strict=True)]
            inputs, starts = {"input_ids": self._padded(rows)[0]}, [len(source) - 1 for source in sources]
        else:
            input_ids, mask = self._padded(sources)
            shifted = self._padded([[self._start, *target[:-1]] for target in targets])[0]
            inputs = {"input_ids": input_ids, "attention_mask": mask, "decoder_input_ids": shifted}
            starts = [0] * len(sources)
        choices, weights, barred = self._head(copyable)
        logits = self._logits(self._run(**inputs, use_cache=False)[0], weights, barred)
        numbers = {token: number for number, token in enumerate(choices)}
        labels = torch.tensor([numbers[token] for target in targets for token in target], device=self.device)
        spans = zip(logits, starts, targets, strict=True)
        return torch.cat([row[start : start + len(target)] for row, start, target in spans]), labels

    @torch.no_grad()
    def search(
        self,
        sources: Sequence[Sequence[int]],
        copyable: Sequence[Sequence[int]],
        limits: Sequence[int],
        end: int,
        width: int,
    ) -> list[list[Written]]:
        """Beam search: up to `width` answers for each source, the likeliest first. A width of 1 is greedy.

        `generate` would need logits for the whole vocabulary, and would carry finished rows to the end.
        """
        choices, weights, barred = self._head(copyable)
        tokens, mask = self._padded(sources, "left" if self.is_causal else "right")
        encoded = cache = None
        if not self.is_causal:
            with self._reading_symbols():
                encoded = self.base.get_encoder()(input_ids=tokens, attention_mask=mask)[0]
            tokens = torch.full_like(tokens[:, :1], self._start)
        found: list[list[Written]] = [[] for _ in sources]
        beams = [(owner, list[int](), 0.0) for owner in range(len(sources))]
        while beams:
            if encoded is None:
                inputs = causal_inputs(self.base, tokens, mask, cache)
            else:
                inputs = {"encoder_outputs": (encoded,), "attention_mask": mask, "decoder_input_ids": tokens}
                inputs |= {cache_name(self.base): cache, "use_cache": True}
            hidden, output = self._run(**inputs)
            cache = output[cache_name(self.base)]
            scores = self._logits(hidden[:, -1:], weights, barred)[:, 0].log_softmax(-1)
            best, numbers = (each.tolist() for each in scores.topk(min(width, len(self._always))))
            longer = [
                (total + score, parent, choices[number])
                for parent, (_, _, total) in enumerate(beams)
                for score, number in zip(best[parent], numbers[parent], strict=True)
            ]
            room, kept = [width - len(answers) for answers in found], []
            for total, parent, token in sorted(longer, reverse=True):
                owner, written, _ = beams[parent]
                room[owner] -= 1
                if room[owner] >= 0 and (token == end or len(written) + 1 >= limits[owner]):
                    found[owner].append(Written(written, total, token == end))
                elif room[owner] >= 0:
                    kept.append((parent, (owner, [*written, token], total)))
            kept.sort()
            parents = [parent for parent, _ in kept]
            if kept and parents != list(range(len(beams))):
                cache.reorder_cache(torch.tensor(parents, device=self.device))
                mask, barred = mask[parents], barred[parents]
                encoded = None if encoded is None else encoded[parents]
            beams = [beam for _, beam in kept]
            tokens = torch.tensor([written[-1:] for _, written, _ in beams], device=self.device)
            mask = pad(mask, (0, int(self.is_causal)), value=1)
        return [sorted(answers, key=lambda answer: -answer.log_probability) for answers in found]

    @property
    def _start(self) -> int:
        generation = self.base.generation_config
        known = (generation.decoder_start_token_id, generation.bos_token_id, 0)
        return next(token for token in known if token is not None)

    def _padded(self, rows: Sequence[Sequence[int]], side: str = "right") -> tuple[Tensor, Tensor]:
        """Ids and their mask, both (rows, tokens)."""
        tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
        ids = pad_sequence(tensors, batch_first=True, padding_value=-1, padding_side=side).to(self.device)
        return ids.clamp(min=0), (ids >= 0).long()

    def _head(self, copyable: Sequence[Sequence[int]]) -> tuple[list[int], Tensor, Tensor]:
        """The batch's choices, their (choices, width) weights, and the (rows, choices) that are barred."""
        copies = sorted(set().union(*copyable).difference(self._always))
        own = self.output_start + self._output_scale * self.output_change
        weights = torch.cat([own, self.base.get_output_embeddings().weight[copies].float()])
        barred = [[token not in allowed for token in copies] for allowed in map(set, copyable)]
        mask = pad(torch.tensor(barred, dtype=torch.bool, device=self.device), (len(self._always), 0))
        return self._always + copies, weights, mask

    @staticmethod
    def _logits(hidden: Tensor, weights: Tensor, barred: Tensor) -> Tensor:
        return linear(hidden.float(), weights).float().masked_fill(barred[:, None], -torch.inf)

    def _run(self, **inputs: Any) -> tuple[Tensor, Any]:
        """The (rows, tokens, width) input of the base's head, which then scores no token, and the output."""
        hidden = []

        def divert(_: nn.Module, given: tuple[Tensor]) -> Tensor:
            hidden.append(given[0])
            return given[0][:, :0]

        with self._reading_symbols(), self.base.get_output_embeddings().register_forward_pre_hook(divert):
            output = self.base(**inputs)
        return hidden[0], output

    @contextmanager
    def _reading_symbols(self) -> Iterator[None]:
        """Hooks leave the base as it was, to be saved. `inputs_embeds` would skip some models' scaling."""
        asked: list[Tensor] = []

        def hide(_: nn.Module, given: tuple[Tensor]) -> Tensor:
            asked.append(given[0] - self.first_symbol)
            return given[0].clamp(max=self.first_symbol - 1)

        def fill(_: nn.Module, __: Any, rows: Tensor) -> Tensor:
            numbers, own = asked.pop(), self.input_start + self._input_scale * self.input_change
            return torch.where(numbers[..., None] >= 0, own[numbers.clamp(min=0)].to(rows.dtype), rows)

        sides = [self.base] if self.is_causal else [self.base.get_encoder(), self.base.get_decoder()]
        with ExitStack() as hooks:
            for table in {side.get_input_embeddings() for side in sides}:
                hooks.enter_context(table.register_forward_pre_hook(hide))
                hooks.enter_context(table.register_forward_hook(fill))
            yield
