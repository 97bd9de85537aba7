"""Batched greedy decoding, and the loss of given answers, from one pass over the prompts.

`generate` would follow the model's own sampling and penalty settings, and carry finished rows to the end.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad
from torch.nn.utils.rnn import pad_sequence

from demogen.llm_eval.objective import IGNORED, logits_at
from modeling_demogen.language_models import cache_name, causal_inputs


@dataclass(frozen=True)
class Prefilled:
    """A batch of prompts that the model has read. Padding is on the left, whatever the tokenizer says."""

    model: Any
    cache: Any
    mask: Tensor  # (prompts, tokens), 0 on padding
    logits: Tensor  # (prompts, vocabulary), for each answer's first token


@torch.no_grad()
def prefill(model: Any, prompts: Sequence[Sequence[int]]) -> Prefilled:
    rows = [torch.tensor(prompt, device=model.device) for prompt in prompts]
    input_ids = pad_sequence(rows, batch_first=True, padding_side="left")
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True, padding_side="left")
    output = model(**causal_inputs(model, input_ids, mask, None), logits_to_keep=1)
    return Prefilled(model, output[cache_name(model)], mask, output.logits[:, -1].float())


@torch.no_grad()
def decode(prompts: Prefilled, is_done: Callable[[int, list[int]], bool]) -> list[list[int]]:
    """Each prompt's greedy tokens, up to where `is_done(its number, those tokens)`."""
    cache, mask, logits = copy.deepcopy(prompts.cache), prompts.mask, prompts.logits
    written: list[list[int]] = [[] for _ in mask]
    active = list(range(len(mask)))
    while True:
        tokens = logits.argmax(-1)
        for number, token in zip(active, tokens.tolist(), strict=True):
            written[number].append(token)
        going = [place for place, number in enumerate(active) if not is_done(number, written[number])]
        if not going:
            return written
        if len(going) < len(active):
            cache.reorder_cache(torch.tensor(going, device=mask.device))
            active, mask, tokens = [active[place] for place in going], mask[going], tokens[going]
        mask = pad(mask, (0, 1), value=1)
        logits = prompts.model(**causal_inputs(prompts.model, tokens[:, None], mask, cache)).logits[:, -1]


@torch.no_grad()
def answer_losses(prompts: Prefilled, answers: Sequence[Sequence[int]]) -> list[float]:
    """Each answer's negative log-likelihood, summed over its tokens."""
    rows = [torch.tensor(answer, device=prompts.mask.device) for answer in answers]
    labels = pad_sequence(rows, batch_first=True, padding_value=IGNORED)
    losses = torch.zeros(labels.shape, device=labels.device)
    losses[:, 0] = cross_entropy(prompts.logits, labels[:, 0], reduction="none")
    if (places := labels[:, 1:] != IGNORED).any():
        mask = torch.cat([prompts.mask, places.long()], 1)
        inputs = causal_inputs(prompts.model, labels[:, :-1].clamp(min=0), mask, copy.deepcopy(prompts.cache))
        logits = logits_at(prompts.model, prompts.model.get_output_embeddings(), places, **inputs)
        losses[:, 1:][places] = cross_entropy(logits, labels[:, 1:][places], reduction="none")
    return losses.sum(1).tolist()
