"""FSDP2's sharded tensors, handled without importing their slow-loading package for everyone else."""

import sys
from typing import TYPE_CHECKING, Any, TypeGuard

import torch
from torch import Tensor

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor


def is_sharded(value: object) -> "TypeGuard[DTensor]":
    package = sys.modules.get("torch.distributed.tensor")
    return package is not None and isinstance(value, package.DTensor)


def local_part(tensor: "DTensor") -> Tensor:
    with torch.no_grad():
        return tensor.to_local()


def whole(tensor: Tensor) -> Tensor:
    """All of a tensor, on every rank. A collective if the tensor is sharded."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def shard_like(model: object, saved: Any) -> Any:
    """This rank's part of a whole tensor, cut the way `model` is."""
    if not is_sharded(model) or is_sharded(saved) or getattr(saved, "shape", None) != model.shape:
        return saved
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(saved, model.device_mesh, model.placements, src_data_rank=None)


def load_optimizer(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """`optimizer.load_state_dict`, for a state whose sharded tensors were saved whole."""
    optimizer.load_state_dict(saved)
    for parameter, state in optimizer.state.items():
        if is_sharded(parameter):
            state.update({name: shard_like(parameter, value) for name, value in state.items()})
