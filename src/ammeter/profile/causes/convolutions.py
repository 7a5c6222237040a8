"""Kinds of convolution that cuDNN may run far from the roofline. A trace must show that it did."""

from collections.abc import Callable, Iterable

from ammeter.hardware.gpus import DEFAULT_GPU, GPUS
from ammeter.profile.causes.evidence import NOTABLE, cost_of_kernels, of_kernel_time
from ammeter.profile.products import Product
from ammeter.profile.results import Finding
from ammeter.profile.roofline import floor_us
from ammeter.profile.workload import Kind, Operation, Workload

_ORDINARY_EFFICIENCY = 0.5  # stands in for the run's ordinary convolutions when it has next to none
# A forecast cannot see which kernel cuDNN picks, so it speaks only of a kind that shapes the whole step.
_FORECAST_SHARE = 0.2


def few_channel_convolutions(work: Workload) -> Finding | None:
    return _slow_kind(
        work,
        lambda product: product.few_channels,
        "few-channel-convolutions",
        "Convolutions with fewer than 8 channels in a group, too few to fill a tensor core,",
        "Use channels_last. Pad 3 image channels to 4 or 8, or fold pixels into channels with "
        "nn.PixelUnshuffle. Depthwise layers are bound by memory, so lower precision at best halves them.",
    )


def strided_convolutions(work: Workload) -> Finding | None:
    return _slow_kind(
        work,
        lambda product: product.strided and not product.transposed and not product.few_channels,
        "strided-convolutions",
        "Strided convolutions, whose input gradient has slower kernels,",
        "Set torch.backends.cudnn.benchmark = True and use channels_last. If the model may change, try "
        "nn.PixelUnshuffle or pooling before a convolution of stride 1.",
    )


def transposed_convolutions(work: Workload) -> Finding | None:
    return _slow_kind(
        work,
        lambda product: product.transposed and not product.few_channels,
        "transposed-convolutions",
        "Transposed convolutions, which run on cuDNN's gradient kernels,",
        "Set torch.backends.cudnn.benchmark = True and use channels_last. If the model may change, try a "
        "convolution of stride 1 followed by nn.PixelShuffle.",
    )


def _slow_kind(
    work: Workload, is_kind: Callable[[Product], bool], cause: str, subject: str, fix: str
) -> Finding | None:
    cost = cost_of_kernels(
        work, lambda each, kernel: each.product and is_kind(each.product) and kernel.kind is not Kind.LAYOUT
    )
    if not cost.matters:
        return None
    efficiency = _efficiency(work, cost.operations)
    if work.estimated:
        if (cost.kernel_share or 0) < _FORECAST_SHARE:
            return None
        message = f"{subject} take {of_kernel_time(cost)}. Only a trace can show how slow they really are."
        return cost.finding(cause, message, fix, cost.time_us * (1 - efficiency))

    ordinary = [each for each in work.operations if each.product and _is_ordinary(each.product)]
    if sum(each.time_us for each in ordinary) >= NOTABLE * work.kernel_time_us:
        usual, beside = _efficiency(work, ordinary), "the run's other convolutions"
    elif work.gpu:
        usual, beside = _ORDINARY_EFFICIENCY, "a convolution at half the roofline"
    else:
        return None
    if not 0 < efficiency <= usual / 2:
        return None
    message = (
        f"{subject} take {of_kernel_time(cost)}, and are {usual / efficiency:.1f}x slower for their size "
        f"than {beside}."
    )
    return cost.finding(cause, message, fix, cost.time_us * (1 - efficiency))


def _is_ordinary(product: Product) -> bool:
    return product.kind == "convolution" and not (
        product.few_channels or product.strided or product.transposed
    )


def _efficiency(work: Workload, operations: Iterable[Operation]) -> float:
    """The roofline's time over the time taken. Any GPU will do for comparing two groups of one run."""
    gpu = work.gpu or GPUS[DEFAULT_GPU]
    floor = taken = 0.0
    for each in operations:
        if each.product:
            floor += each.calls * floor_us(each.product, each.precision or "fp32", gpu)
            taken += sum(kernel.time_us for kernel in each.kernels if kernel.kind is not Kind.LAYOUT)
    return min(floor / taken, 1.0) if taken else 1.0
