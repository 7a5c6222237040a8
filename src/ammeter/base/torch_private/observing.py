"""Private names that the observer needs."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import dataloader

ENGINE_ENTRY = "_engine_run_backward"  # in torch.autograd: both backward() and grad() pass through it once
UNSCALE_OP = "_amp_foreach_non_finite_check_and_unscale"
LoaderIterator: Any = dataloader._BaseDataLoaderIter
BatchNorm: Any = torch.nn.modules.batchnorm._BatchNorm
Dropout: Any = torch.nn.modules.dropout._DropoutNd

no_function_modes: Any = torch._C.DisableTorchFunction
no_dispatch_modes: Any = torch._C._DisableTorchDispatch
graph_task_id: Callable[[], int] = torch._C._current_graph_task_id
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class DispatchMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default wraps every call, to hide it from a compiler that does not run here


def import_compiler() -> None:
    """Optimizers import dynamo on first use, and that import fails on functions that we have patched."""
    import_module("torch._dynamo")


def schema_of(op: Any) -> Any:
    return getattr(op, "_schema", None)


def is_composite(op: Any) -> bool:
    """Whether torch runs `op` by calling other ops. Modes meet these only under inference_mode."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    if not torch._C._dispatch_has_kernel(op.name()):
        return False
    return bool(has_kernel(op.name(), "CompositeImplicitAutograd") and not has_kernel(op.name(), "CPU"))


def run_composite(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return op._op_dk(_COMPOSITE, *args, **kwargs)


def has_own_dispatch(kind: type) -> bool:
    return getattr(kind, "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__


def local_shard(tensor: torch.Tensor) -> torch.Tensor:
    shard: torch.Tensor = getattr(tensor, "_local_tensor", tensor)
    return shard


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def norms(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return list(torch._foreach_norm(list(tensors)))


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def newest_node_number() -> int:
    return int(torch.autograd._get_sequence_nr()) - 1


def running_node() -> Any:
    return torch._C._current_autograd_node()


def autocast_request(region: torch.autocast) -> tuple[bool, torch.dtype]:
    return bool(region._enabled), region.fast_dtype


def has_own_parameters(module: torch.nn.Module) -> bool:
    return bool(module._parameters)


def process_group_of(argument: Any) -> Any:
    return argument if isinstance(argument, dist.ProcessGroup) else dist.ProcessGroup.unbox(argument)


def default_store() -> Any:
    return dist.distributed_c10d._get_default_store()
