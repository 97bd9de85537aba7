"""Whether a model will fit, judged from its config before any weights are fetched. The sizes are rough."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from modeling_demogen.records import DemoGenError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        # What PyTorch has set aside but is not using is ours too.
        spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + spare
    limits = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def weight_bytes(skeleton: Any, dtype: torch.dtype, four_bit: bool) -> int:
    """`skeleton` is the model on the meta device. Embeddings and the head are never quantised."""
    total = sum(weight.numel() for weight in skeleton.parameters())
    tables = {skeleton.get_input_embeddings().weight, skeleton.get_output_embeddings().weight}
    quantised = total - sum(table.numel() for table in tables) if four_bit else 0
    return (total - quantised) * dtype.itemsize + int(0.55 * quantised)


def activation_bytes(config: Any, dtype: torch.dtype, tokens: int, checkpointing: bool) -> int:
    """What the backward pass keeps of `tokens`."""
    width, layers = config.hidden_size, config.num_hidden_layers
    layer = 12 * width + 4 * (getattr(config, "intermediate_size", None) or 4 * width)
    return tokens * dtype.itemsize * (layer + layers * width if checkpointing else layers * layer)


def cache_bytes(config: Any, dtype: torch.dtype, tokens: int) -> int:
    """Keys and values of `tokens`, and the copy that decoding works on."""
    heads = config.num_attention_heads
    width = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) // heads
    return 4 * tokens * dtype.itemsize * width * config.num_hidden_layers


def require_memory(name: str, needed: int, device: torch.device, remedy: str) -> None:
    if needed > (free := available_bytes(device)):
        raise DemoGenError(
            f"{name} needs about {needed / 1e9:.1f} GB on the {device.type} device, which has "
            f"{free / 1e9:.1f} GB free; {remedy}"
        )


@contextmanager
def explaining_memory(remedy: str) -> Iterator[None]:
    """For what the estimate missed."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise DemoGenError(f"the device ran out of memory; {remedy}") from None
