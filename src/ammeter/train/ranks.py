"""The ranks of this job, and the small collectives that the library shares. All work in one process too."""

import gc
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")
Group = Any  # a ProcessGroup, which builds of torch without distributed support lack; None is every rank


def _started() -> bool:
    return dist.is_available() and dist.is_initialized()


def world_size(group: Group = None) -> int:
    return dist.get_world_size(group) if _started() else 1


def rank(group: Group = None) -> int:
    return dist.get_rank(group) if _started() else 0


def exchange_device(group: Group = None) -> torch.device:
    """Where a tensor must be for this group's collectives."""
    if "cpu:" in dist.get_backend_config(group):
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def sum_over_ranks(tensor: Tensor, group: Group = None) -> Tensor:
    if world_size(group) == 1:
        return tensor
    tensor = tensor.to(exchange_device(group), copy=True)
    dist.all_reduce(tensor, group=group)
    return tensor


def from_every_rank(value: T, group: Group = None) -> list[T]:
    values = [value] * world_size(group)
    if len(values) > 1:
        dist.all_gather_object(values, value, group=group)
    return values


def live_wrappers() -> list[DistributedDataParallel]:
    """Every `DistributedDataParallel` in this process, in no fixed order.

    A parameter does not know its wrapper, and an argument for it could be forgotten with no sign. Each object
    refers to its class, so the garbage collector can list them, in one pass over the heap.
    """
    if world_size() == 1:
        return []
    classes = tuple(_family(DistributedDataParallel))
    found = gc.get_referrers(*classes)
    return [wrapper for wrapper in found if type(wrapper) in classes and "reducer" in vars(wrapper)]


def _family(parent: type[Any]) -> Iterator[type[Any]]:
    yield parent
    for child in parent.__subclasses__():
        yield from _family(child)
