"""Private names that the observer needs."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

UNSCALE_OP = "_amp_foreach_non_finite_check_and_unscale"
Dropout: Any = torch.nn.modules.dropout._DropoutNd

graph_task_id: Callable[[], int] = torch._C._current_graph_task_id


def schema_of(op: Any) -> Any:
    return getattr(op, "_schema", None)


def has_own_dispatch(kind: type) -> bool:
    return getattr(kind, "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__


def local_shard(tensor: torch.Tensor) -> torch.Tensor:
    shard: torch.Tensor = getattr(tensor, "_local_tensor", tensor)
    return shard


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def autocast_request(region: torch.autocast) -> tuple[bool, torch.dtype]:
    return bool(region._enabled), region.fast_dtype


def has_own_parameters(module: torch.nn.Module) -> bool:
    return bool(module._parameters)


def process_group_of(argument: Any) -> Any:
    return argument if isinstance(argument, dist.ProcessGroup) else dist.ProcessGroup.unbox(argument)


Future: Any = torch._C.Future  # what a collective's `get_future()` returns
