"""Reads tensors, arrays and numbers alike. Callers have already hidden these reads from every mode."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ammeter.base.torch_private.observing import has_own_dispatch, local_shard
from ammeter.base.torch_private.training import norms

HALF_TYPES = (torch.float16, torch.bfloat16)
_MEASURABLE_TYPES = (*HALF_TYPES, torch.float32, torch.float64)


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def is_dense(value: object) -> bool:
    """Whether this is a tensor with ordinary memory behind it."""
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return False
    if type(value) is not torch.Tensor and has_own_dispatch(type(value)):
        return False
    if value.is_meta or value.is_nested or value.is_quantized:
        return False
    try:
        # FSDP frees a weight's memory and keeps its shape; wrapper subclasses have no memory at all.
        return value.untyped_storage().nbytes() > 0 and value.data_ptr() != 0
    except (RuntimeError, NotImplementedError):
        return False


def is_measurable(value: Any) -> bool:
    return is_dense(value) and value.dtype in _MEASURABLE_TYPES and value.numel() > 0


def fills_storage(value: Any) -> bool:
    """False for a view of part of a tensor."""
    if not is_dense(value):
        return not isinstance(value, torch.Tensor)
    return bool(value.numel() * value.element_size() >= value.untyped_storage().nbytes())


def shape_of(value: object) -> tuple[int, ...]:
    if isinstance(value, torch.Tensor):
        return () if value.is_nested else tuple(value.shape)
    return value.shape if isinstance(value, np.ndarray) else ()


def size_of(value: object) -> int:
    return math.prod(shape_of(value))


def as_float64(value: Any) -> torch.Tensor | None:
    """A detached copy, or None for what is not real numbers."""
    if isinstance(value, torch.Tensor):
        return (
            value.detach().to(torch.float64, copy=True)
            if is_dense(value) and not value.is_complex()
            else None
        )
    if isinstance(value, int | float | np.ndarray | np.generic):
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            return torch.tensor(np.array(array, dtype=np.float64))
    return None


def scalar_of(value: object) -> float | None:
    if isinstance(value, int | float):
        return float(value)
    copy = as_float64(value) if size_of(value) == 1 else None
    return None if copy is None else float(copy.item())


def is_finite(tensor: torch.Tensor) -> bool:
    # A sum is the cheapest full read, but can overflow by itself.
    return math.isfinite(tensor.sum().item()) or all(math.isfinite(end.item()) for end in tensor.aminmax())


def norms_of(tensors: Sequence[torch.Tensor]) -> list[float]:
    """Each tensor's Euclidean norm; NaN where it cannot be read."""
    shards = [local_shard(tensor) for tensor in tensors]
    shards = [t.coalesce().values() if t.is_sparse else t for t in shards]
    readable = {i: t.detach() for i, t in enumerate(shards) if is_measurable(t)}
    wide = [t.float() if t.dtype in HALF_TYPES else t for t in readable.values()]
    found = dict(zip(readable, norms(wide), strict=True)) if wide else {}
    return [found[i].item() if i in found else math.nan for i in range(len(shards))]


def checksum_of(tensor: torch.Tensor) -> float | None:
    """A cheap figure that tells one batch from another."""
    if not is_dense(tensor):
        return None
    flat = tensor.detach().reshape(-1)
    sample = as_float64(flat[:: max(1, len(flat) // 4096) | 1])
    if sample is None:
        return None
    return float((sample.nan_to_num(0, 0, 0) * torch.arange(1, len(sample) + 1, device=sample.device)).sum())


def tensors_in(value: object, depth: int = 3) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item, depth - 1)
