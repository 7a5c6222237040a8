"""Tensor cores convolve channels-last data, so cuDNN converts any other before and after."""

from ammeter.profile.causes.evidence import amount, cost_of_kernels, each_step, of_kernel_time
from ammeter.profile.results import Finding
from ammeter.profile.workload import Kind, Workload


def layout_conversions(work: Workload) -> Finding | None:
    cost = cost_of_kernels(work, lambda _, kernel: kernel.kind is Kind.LAYOUT)
    if not cost.matters:
        return None
    layout = "channels_last_3d" if len(cost.operations[0].shape) == 5 else "channels_last"
    return cost.finding(
        "layout-conversions",
        f"Layout conversion between NCHW and NHWC takes {of_kernel_time(cost)} "
        f"({amount(cost.launches, 'kernel')} {each_step(work)}).",
        f"Convert the model and its input once, with .to(memory_format=torch.{layout}). "
        "A later .view() may have to become .reshape().",
    )
