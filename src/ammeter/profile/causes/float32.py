"""Products that run in float32 beside idle tensor cores."""

from ammeter.profile.causes.evidence import cost_of_kernels, of_kernel_time
from ammeter.profile.results import Finding
from ammeter.profile.roofline import floor_us
from ammeter.profile.workload import Kernel, Kind, Operation, Workload

_VOLTA, _AMPERE = (7, 0), (8, 0)


def _could_use_tensor_cores(operation: Operation, kernel: Kernel) -> bool:
    product = operation.product
    is_thin = product is not None and product.kind != "attention" and not product.vector_sizes
    is_thin = is_thin or "gemv" in kernel.name or "depthwise" in kernel.name
    return kernel.kind is Kind.PLAIN_MATRIX and kernel.precision == "fp32" and not is_thin


def float32_products(work: Workload) -> Finding | None:
    cost = cost_of_kernels(work, _could_use_tensor_cores)
    if not cost.matters or (work.capability or _VOLTA) < _VOLTA:
        return None
    saving = cost.time_us
    if work.gpu:
        saving -= sum(
            min(each.calls * floor_us(each.product, "fp16", work.gpu), each.wall_us)
            for each in cost.operations
            if each.product
        )
    fp16 = 'torch.autocast("cuda", dtype=torch.float16) with a GradScaler'
    bf16 = (
        'torch.autocast("cuda", dtype=torch.bfloat16), or keep float32 and allow TF32 with '
        'torch.set_float32_matmul_precision("high")'
    )
    if work.capability is None:
        how = f"{fp16}; from Ampere on, under {bf16}"
    else:
        how = bf16 if work.capability >= _AMPERE else fp16
    return cost.finding(
        "float32-products",
        f"Float32 products and convolutions that use no tensor core take {of_kernel_time(cost)}.",
        f"Run the forward pass under {how}.",
        saving,
    )
