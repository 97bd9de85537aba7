"""A training run's state in one safetensors file: whole or absent, and never a pickle.

Frozen weights are left out, so an adapter's checkpoint is no copy of its language model.
"""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from demogen.datasets_scripts.runtime.files import atomic
from demogen.datasets_scripts.runtime.processes import processes
from modeling_demogen.checksum import add_checksum, verify_checksum
from modeling_demogen.records import InputError

FORMAT_VERSION = 1


def trainable(model: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def whole(tensor: Any) -> torch.Tensor:
    """All of a tensor that FSDP may have sharded. Every process must ask for it."""
    return tensor.detach().full_tensor() if hasattr(tensor, "full_tensor") else tensor.detach()


def _sharded_like(weight: Any, tensor: torch.Tensor) -> torch.Tensor:
    if not hasattr(weight, "full_tensor") or tensor.shape != weight.shape:
        return tensor
    from torch.distributed.tensor import distribute_tensor  # slow to import, and only FSDP needs it

    return distribute_tensor(tensor, weight.device_mesh, weight.placements)


def save_checkpoint(
    path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer, progress: dict[str, Any]
) -> None:
    """Every process calls this, and the main one writes."""
    tensors = {f"model/{name}": whole(weight) for name, weight in trainable(model).items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": whole(value) for name, value in state.items()}
    if not processes().is_main_process:
        return
    metadata = {"format_version": str(FORMAT_VERSION), "progress": json.dumps(progress)}
    with atomic(path) as scratch:
        scratch.write_bytes(save(tensors, metadata))
        add_checksum(scratch)


@torch.no_grad()
def load_checkpoint(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """Restore the weights and the optimiser, and return the `progress` that was saved with them."""
    state: defaultdict[int, dict[str, torch.Tensor]] = defaultdict(dict)
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    try:
        verify_checksum(path)
    except (InputError, SafetensorError) as error:
        raise _damaged(path, error) from None
    try:
        with safe_open(path, "pt") as stored:
            metadata = stored.metadata()
            if int(metadata["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path}: written by a later release; upgrade demogen")
            for name, weight in trainable(model).items():
                weight.copy_(_sharded_like(weight, stored.get_tensor(f"model/{name}")))
            for key in stored.keys():  # noqa: SIM118 (it is no dict)
                if key.startswith("optimizer/"):
                    _, index, name = key.split("/")
                    state[int(index)][name] = _sharded_like(
                        weights[int(index)], stored.get_tensor(key).clone()
                    )
    except SafetensorError as error:
        raise _damaged(path, error) from None
    optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(state)})
    return json.loads(metadata["progress"])


def _damaged(path: Path, error: Exception) -> InputError:
    cause = str(error).removeprefix("damaged: ")
    return InputError(f"{path}: damaged ({cause}); delete it to start this stage again")
