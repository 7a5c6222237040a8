"""Sizes that send a product to a slower kernel. Since cuBLAS 11 it still uses tensor cores."""

from collections import defaultdict

from ammeter.profile.causes.evidence import cost_of_kernels, of_kernel_time
from ammeter.profile.products import BYTES, alignment, padded
from ammeter.profile.results import Finding
from ammeter.profile.roofline import floor_us
from ammeter.profile.workload import Kernel, Kind, Operation, Workload

_SIZES_NAMED = 3


def _odd_sizes(operation: Operation) -> tuple[int, ...]:
    product, precision = operation.product, operation.precision
    return product.misaligned(precision) if product and precision else ()


def _is_slowed(operation: Operation, kernel: Kernel) -> bool:
    """Odd sizes alone prove nothing: the kernel that ran must show it."""
    if operation.product is None:
        return kernel.misaligned
    fell_back = kernel.kind is Kind.PLAIN_MATRIX and BYTES[kernel.precision or "fp32"] <= 2
    return (kernel.misaligned or fell_back) and bool(_odd_sizes(operation))


def misaligned_sizes(work: Workload) -> Finding | None:
    cost = cost_of_kernels(work, _is_slowed)
    if not cost.matters:
        return None
    saving = cost.time_us
    times: dict[tuple[int, int], float] = defaultdict(float)
    for operation in cost.operations:
        if operation.product and operation.precision:
            for size in _odd_sizes(operation):
                times[size, alignment(operation.precision)] += operation.time_us
            if work.gpu:
                floor = operation.calls * floor_us(operation.product, operation.precision, work.gpu)
                saving -= min(floor, operation.wall_us)
    worst = sorted(times, key=lambda key: -times[key])[:_SIZES_NAMED]
    if worst:
        sizes = ", ".join(str(size) for size, _ in worst)
        subject = f"Misaligned size{'s' * (len(worst) > 1)} {sizes} in {cost.operations[0].op}"
        pads = ", ".join(f"{size} to {padded(size, multiple)}" for size, multiple in worst)
        fix = f"Pad {pads}, and mask or slice off the padding. A multiple of 64 may be faster still."
    else:
        subject = "Misaligned sizes"
        fix = "Pad each size to a multiple of 8. Record with record_shapes=True to see which are not."
    message = f"{subject}: kernels that load under 16 bytes at a time take {of_kernel_time(cost)}."
    return cost.finding("misaligned-sizes", message, fix, saving)
