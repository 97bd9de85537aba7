"""The optimiser, and its learning rate at each update."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from demogen.train.settings import Training

DECAYING_SHARE = 0.6
MOMENTUM = 0.95
# Newton-Schulz coefficients from Keller Jordan's Muon, which push singular values towards 1 quickly.
_A, _B, _C = 3.4445, -4.7750, 2.0315


def learning_rate(settings: Training, step: int) -> float:
    """A function of the update's number alone, so no number of processes or restarts can shift it."""
    warmed = min(1.0, (step + 1) / max(1, settings.warmup_steps))
    if settings.decay == "none":
        left = 1.0
    elif settings.decay == "linear":
        left = min(1.0, (settings.steps - step) / (DECAYING_SHARE * settings.steps))
    else:
        left = 0.1 ** (max(0, step - settings.warmup_steps) / max(1, settings.steps - settings.warmup_steps))
    return settings.learning_rate * warmed * left


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of (N, rows, columns) near 1. There are no more rows than columns."""
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=_A)
    return matrices


class Muon(torch.optim.AdamW):
    """AdamW, except that a group marked `orthogonal` takes Muon's step.

    PyTorch's own Muon always works in bfloat16, which many CPUs lack, and one matrix at a time.
    """

    def __init__(self, groups: list[dict[str, Any]], in_bfloat16: bool = False, **options: Any) -> None:
        super().__init__(groups, fused=True, **options)
        self._in_bfloat16 = in_bfloat16
        self._step_supports_amp_scaling = False  # Muon's step needs gradients that are already unscaled

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group["orthogonal"]:
                self._orthogonal_step(group)
        super().step()

    def _orthogonal_step(self, group: dict[str, Any]) -> None:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            return
        for weight in weights:
            if "momentum" not in self.state[weight]:
                # AdamW looks for a step count in every state that it loads.
                self.state[weight].update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
        updates = [weight.grad for weight in weights]
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, updates, 1 - MOMENTUM)
        torch._foreach_lerp_(updates, momenta, MOMENTUM)
        if group["weight_decay"]:
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        by_shape = defaultdict(list)
        for weight, update in zip(weights, updates, strict=True):
            weight.grad = None  # so that AdamW passes over it
            by_shape[weight.shape].append((weight, update))
        for (rows, columns), members in by_shape.items():
            stacked = torch.stack([update.T if rows > columns else update for _, update in members])
            steps = orthogonalize(stacked.bfloat16() if self._in_bfloat16 else stacked).to(stacked.dtype)
            steps = steps.mT.contiguous() if rows > columns else steps
            rate = group["lr"] * max(1.0, (rows / columns) ** 0.5)
            torch._foreach_sub_([weight for weight, _ in members], steps.unbind(), alpha=rate)


def _layer_matrices(model: nn.Module) -> set[Tensor]:
    """The linear maps inside layers, which have one base class in our models and in language models."""
    return {
        weight
        for layer in model.modules()
        if isinstance(layer, GradientCheckpointingLayer) and getattr(layer, "takes_muon", True)
        for module in layer.modules()
        if isinstance(module, nn.Linear | nn.LSTM)
        for name, weight in module.named_parameters(recurse=False)
        if name.startswith("weight")
    }


@torch.no_grad()
def add_weight_penalty(model: nn.Module, strength: float) -> None:
    """Add the gradient of `strength` / 2 times the squared weights, for all but embeddings.

    Muon's steps keep their size however small the loss, so a model that fits its data goes on to learn its
    accidents. Decoupled decay only bounds the largest singular values, where this shrinks the small ones.
    """
    for module in model.modules():
        if not isinstance(module, nn.Embedding):
            for weight in module.parameters(recurse=False):
                if weight.grad is not None:
                    weight.grad.add_(weight, alpha=strength)


@torch.no_grad()
def average_weights(optimizer: torch.optim.Optimizer, settings: Training, finished: int) -> None:
    """Call after each update. After the last, the weights are their mean over `settings.averaged_share`.

    The mean so far is a part of the optimiser's state, and so of a checkpoint.
    """
    count = finished - settings.steps + round(settings.averaged_share * settings.steps)
    if count < 1:
        return
    for weight, state in optimizer.state.items():
        if "mean" not in state:
            state["mean"] = weight.detach().clone()
        state["mean"].lerp_(weight, 1 / count)
        if finished == settings.steps:
            weight.copy_(state["mean"])


def make_optimizer(model: nn.Module, settings: Training, in_bfloat16: bool = False) -> Muon:
    in_blocks = _layer_matrices(model) if settings.optimizer == "muon" else set()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [
        {"params": [w for w in weights if w in in_blocks], "orthogonal": True},
        {"params": [w for w in weights if w not in in_blocks and w.ndim > 1], "orthogonal": False},
        {"params": [w for w in weights if w.ndim <= 1], "orthogonal": False, "weight_decay": 0.0},
    ]
    betas = (0.9, 0.99) if settings.optimizer == "muon" else (0.9, 0.999)
    return Muon(
        groups, in_bfloat16, lr=settings.learning_rate, betas=betas, weight_decay=settings.weight_decay
    )
