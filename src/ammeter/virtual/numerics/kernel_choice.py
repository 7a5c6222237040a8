"""Where torch picks other kernels for CUDA than for the CPU, a tensor on the virtual GPU gets CUDA's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ammeter.base.patching import Patches
from ammeter.base.torch_private import cuda_hooks, interception
from ammeter.virtual.device.machine import Machine
from ammeter.virtual.device.places import raw_place
from ammeter.virtual.device.randomness import Randomness
from ammeter.virtual.numerics import recurrence
from ammeter.virtual.numerics.attention import attend
from ammeter.virtual.numerics.fused_kernels import fused_kernels
from ammeter.virtual.numerics.packed_attention import packed_kernels


def install(patches: Patches, machine: Machine, randomness: Randomness) -> None:
    composites: dict[str, Any] = {
        "dropout": _dropout,
        "scaled_dot_product_attention": partial(attend, machine.gpu),
        **recurrence.composites(),
    }
    interception.replace_composites(patches, {name: _unseen(each) for name, each in composites.items()})
    kernels = (
        fused_kernels(randomness) | packed_kernels(randomness) | recurrence.kernels(machine.gpu, randomness)
    )
    interception.replace_kernels(patches, "CPU", {name: _unseen(each) for name, each in kernels.items()})
    interception.replace_kernels(patches, "Meta", recurrence.META_KERNELS)
    cuda_hooks.prefer_foreach_optimizers(patches)


def _unseen(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Function modes do not see inside a kernel in C++, so they must not see inside these."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with interception.no_function_modes():
            return kernel(*args, **kwargs)

    return call


def _dropout(input: torch.Tensor, p: float, train: bool) -> Any:
    """CUDA keeps a mask of one byte for each value, where the CPU keeps one of the input's type."""
    if train and 0 < p < 1 and input.numel() and raw_place(input) >= 0:
        return torch.native_dropout(input, p, train)[0]
    return interception.decompose_as_torch_does(torch.ops.aten.dropout.default, (input, p, train), {})
