"""The loss on an example's answer, and on nothing else."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from demogen.datasets_scripts.runtime.processes import processes
from demogen.llm_eval.examples import Example
from demogen.train.loop import Objective

IGNORED = -100


def collate(examples: Sequence[Example], device: torch.device) -> tuple[Tensor, Tensor]:
    """Input ids, and the label that each place should predict, both (examples, tokens).

    Labels are chosen by place and not by value, since a model's pad token is often its end token. Padding
    is on the right, where causal attention never looks, so it needs neither a mask nor a token of its own.
    """
    rows = [torch.from_numpy(example.tokens).long() for example in examples]
    labels = [row[1:].clone() for row in rows]
    for row, example in zip(labels, examples, strict=True):
        row[: -example.target_length] = IGNORED
    inputs = pad_sequence([row[:-1] for row in rows], batch_first=True)
    return inputs.to(device), pad_sequence(labels, batch_first=True, padding_value=IGNORED).to(device)


def logits_at(model: Any, head: torch.nn.Module, places: Tensor, **inputs: Any) -> Tensor:
    """(places, vocabulary) logits, for the true entries of the (examples, tokens) mask `places`.

    Logits for a whole prompt can outweigh all other activations. A hook on the head avoids them, and
    still goes through the model's own `forward`, as DDP and FSDP require.
    """
    with head.register_forward_pre_hook(lambda _, hidden: hidden[0][places][None]):
        return model(**inputs).logits[0].float()


def answer_objective(head: torch.nn.Module, examples_at_once: int) -> Objective:
    def predict(model: Any, examples: Sequence[Example], device: torch.device) -> tuple[Tensor, Tensor]:
        input_ids, labels = collate(examples, device)
        places = labels != IGNORED
        return logits_at(model, head, places, input_ids=input_ids, use_cache=False), labels[places]

    return token_objective(predict, examples_at_once)


def token_objective(
    predict: Callable[[Any, Sequence[Example], torch.device], tuple[Tensor, Tensor]], examples_at_once: int
) -> Objective:
    """`predict` gives the logits of the examples' answer tokens, one after another, and their labels."""

    def loss(model: Any, examples: Sequence[Example], device: torch.device) -> Tensor:
        return cross_entropy(*predict(model, examples, device))

    @torch.no_grad()
    def score(model: Any, examples: Sequence[Example]) -> dict[str, float]:
        if not examples:
            return {}
        was_training = model.training
        model.eval()
        examples = sorted(examples, key=lambda example: len(example.tokens))
        total, right = 0.0, 0
        for start in range(0, len(examples), examples_at_once):
            part = examples[start : start + examples_at_once]
            logits, labels = predict(model, part, processes().device)
            total += cross_entropy(logits, labels, reduction="sum").item()
            hits = (logits.argmax(-1) == labels).split([example.target_length for example in part])
            right += sum(bool(each.all()) for each in hits)
        model.train(was_training)
        tokens = sum(example.target_length for example in examples)
        return {"dev_loss": total / tokens, "dev_exact_match": right / len(examples)}

    return Objective(loss, score)
