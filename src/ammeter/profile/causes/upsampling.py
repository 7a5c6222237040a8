"""The backward pass of interpolation, which autocast keeps in float32."""

from ammeter.profile.causes.evidence import cost_of_kernels, of_kernel_time
from ammeter.profile.results import Finding
from ammeter.profile.workload import Kernel, Operation, Workload


def _is_upsampling_backward(operation: Operation, kernel: Kernel) -> bool:
    return any("upsample" in name and "backward" in name for name in (operation.op, kernel.name))


def upsampling_backward(work: Workload) -> Finding | None:
    cost = cost_of_kernels(work, _is_upsampling_backward)
    if not cost.matters:
        return None
    costliest = cost.operations[0]
    if "nearest" in costliest.op or any("nearest" in kernel.name for kernel in costliest.kernels):
        why = "Autocast runs it in float32."
        fix = "Reduce the channels before upsampling, or use a convolution followed by nn.PixelShuffle."
    else:
        why = "It scatters with atomic adds, and autocast runs it in float32."
        fix = (
            'Use mode="nearest", whose backward pass needs no atomics, or a convolution followed by '
            "nn.PixelShuffle. Either changes the model."
        )
    message = f"The backward pass of upsampling takes {of_kernel_time(cost)}. {why}"
    return cost.finding("upsampling-backward", message, fix)
