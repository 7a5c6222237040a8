"""Keeps TorchScript working. TensorBoard's `add_graph` and the older ONNX export use its tracer too."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from ammeter.base.patching import Patches
from ammeter.base.torch_private.interception import replace_kernels

TRACING_ENTRIES = (
    (torch.jit._trace, "_trace_impl"),
    (torch.jit, "trace_module"),
    (torch.jit._trace.ONNXTracedModule, "forward"),
)


def keep_torchscript_working(patches: Patches) -> None:
    """For whoever puts a dispatch mode on, or wraps torch's functions."""
    _keep_convolutions_traceable(patches)
    patches.wrap(torch.jit._builtins, "_find_builtin", _find_wrapped_builtin)


def run_scripts_operator_by_operator(patches: Patches) -> None:
    """Fused graphs, and the backward passes that are derived for them, know nothing of a mode's casts."""
    patches.callback(torch._C._jit_set_profiling_mode, torch._C._jit_set_profiling_mode(False))


def with_constants_restored(op: Any, args: Any, error: RuntimeError) -> list[Any]:
    """A graph's constant tensor reaches a dispatch mode as a bare number, which most operators refuse.

    Returns arguments to try again with, or raises `error` if that was not its cause.
    """
    if "Expected a value of type 'Tensor'" not in str(error):
        raise error
    restored = [
        torch.tensor(arg, device="cpu")
        if isinstance(arg, int | float) and str(slot.type) == "Tensor"
        else arg
        for arg, slot in zip(args, op._schema.arguments, strict=False)
    ]
    if all(new is old for new, old in zip(restored, args, strict=True)):
        raise error
    return restored


def _find_wrapped_builtin(find: Callable[[Any], Any], function: Any) -> Any:
    """The compiler knows torch's own functions by their identity."""
    while (found := find(function)) is None and isinstance(function, FunctionType):
        function = vars(function).get("__wrapped__") if "__prepare_scriptable__" in vars(function) else None
    return found


def _keep_convolutions_traceable(patches: Patches) -> None:
    """The tracer records the `_convolution` inside a `convolution`, but a dispatch mode hides that call."""

    def convolve(*args: Any) -> Any:
        cudnn: Any = torch.backends.cudnn
        flags = (cudnn.benchmark, cudnn.deterministic, cudnn.enabled, cudnn.conv.fp32_precision == "tf32")
        inner: Callable[..., Any] = torch._convolution
        return inner(*args, *flags)

    replace_kernels(patches, "Tracer", {"convolution": convolve})
