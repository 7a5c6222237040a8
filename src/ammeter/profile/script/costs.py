"""The forecast's model of one kernel: a roofline, with round figures for what real kernels fall short by."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil

from ammeter.hardware.gpus import Gpu
from ammeter.profile.products import BYTES, FEW_CHANNELS, Product
from ammeter.profile.roofline import arithmetic_us, memory_us
from ammeter.profile.script.record import Call
from ammeter.profile.script.tiles import usable_share
from ammeter.profile.workload import Kernel, Kind

# Round figures. docs/profile.md says which were set from traces, and how far the forecast then is off.
ARITHMETIC_EFFICIENCY = 0.7
_ON_TENSOR_CORES = {"convolution": 0.5, "attention": 0.35}  # in its place
DEPTHWISE_SLOWDOWN = 4.0
MEMORY_EFFICIENCY = 0.8
SHORTEST_KERNEL_US = 2.0
HOST_US_PER_OP = 15.0
CALLS_PER_BATCHED_LAUNCH = 50
MISALIGNED_SLOWDOWN = 2.0
TRANSFER_GB_S = 12.0
# Ops that go over their data more than once: statistics first, or an atomic add for each neighbour.
_PASSES = {
    "batch_norm": 1.5,
    "group_norm": 1.5,
    "layer_norm": 1.5,
    "sum": 3.0,
    "max_pool2d_with_indices_backward": 3.0,
    "upsample_linear1d_backward": 2.0,
    "upsample_bilinear2d_backward": 4.0,
    "upsample_trilinear3d_backward": 8.0,
    "upsample_bicubic2d_backward": 16.0,
}


def launch_shares(counts: Mapping[Call, int]) -> dict[Call, float]:
    """How much of a launch each call takes. The calls of one batched op share a whole number of them."""

    def batch(call: Call) -> object:
        return call.op, call.place, call.backward, call.optimizer

    sizes: Counter[object] = Counter()
    for call, count in counts.items():
        if call.batched:
            sizes[batch(call)] += count
    shares = {key: ceil(size / CALLS_PER_BATCHED_LAUNCH) / size for key, size in sizes.items()}
    return {call: shares[batch(call)] if call.batched else 1.0 for call in counts}


def kernels_of(call: Call, launches: float, gpu: Gpu) -> list[Kernel]:
    if call.kind == "sync":
        return []
    if call.kind == "transfer":
        copy = _kernel("Memcpy", Kind.TRANSFER, 1, call.bytes / (TRANSFER_GB_S * 1e3))
        return [replace(copy, is_copy_or_fill=True)]
    if call.product and call.precision:
        return list(product_kernels(call.op, call.product, call.precision, gpu))
    time = _moving(_passes(call, gpu) * call.bytes, gpu)
    return [_kernel(call.op, Kind.OTHER, launches, time, call.precision)]


def _passes(call: Call, gpu: Gpu) -> float:
    passes = next((count for name, count in _PASSES.items() if name in call.op), 1.0)
    if "_norm" in call.op and passes > 1 and call.precision in ("fp16", "bf16"):
        passes *= 2  # a norm takes as long as in float32
    if "batch_norm" in call.op and len(call.shape) > 2:
        passes *= max(gpu.multiprocessors / max(call.shape[1], 1), 1) ** 0.5  # few channels, few blocks
    return passes


def product_kernels(op: str, product: Product, precision: str, gpu: Gpu) -> Iterator[Kernel]:
    if precision == "tf32" and precision not in gpu.formats:
        precision = "fp32"
    on_tensor_cores = precision in gpu.formats or (precision == "fp8" and "e4m3" in gpu.formats)
    on_tensor_cores = on_tensor_cores and product.channels != 1  # depthwise: one multiply for each value
    flops, traffic = float(product.flops), product.elements * BYTES[precision]
    if on_tensor_cores and product.few_channels:
        flops *= FEW_CHANNELS / product.channels
    efficiency = (_ON_TENSOR_CORES if on_tensor_cores else {}).get(product.kind, ARITHMETIC_EFFICIENCY)
    computing = arithmetic_us(flops, precision if on_tensor_cores else "fp32", gpu) / efficiency
    time = max(computing / usable_share(product, gpu), _moving(traffic, gpu))
    time *= DEPTHWISE_SLOWDOWN if product.channels == 1 else 1
    misaligned = on_tensor_cores and bool(product.misaligned(precision))
    # Nothing is multiplied while the first tiles load and the last are stored.
    time = SHORTEST_KERNEL_US + time * MISALIGNED_SLOWDOWN**misaligned
    yield _kernel(
        op, Kind.TENSOR_CORE if on_tensor_cores else Kind.PLAIN_MATRIX, 1, time, precision, misaligned
    )
    if on_tensor_cores and product.channels_last is False and not product.pointwise:
        yield _kernel("layout conversion", Kind.LAYOUT, 3, _moving(2 * traffic, gpu), precision)


def _moving(size: float, gpu: Gpu) -> float:
    return memory_us(size, gpu) / MEMORY_EFFICIENCY


def _kernel(
    name: str, kind: Kind, count: float, time: float, precision: str | None = None, misaligned: bool = False
) -> Kernel:
    time = max(time, count * SHORTEST_KERNEL_US)
    return Kernel(name, kind, count, time, time, 0.0, precision, misaligned)
