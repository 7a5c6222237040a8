"""What mixed precision itself costs: casts, and the loss scaler's passes over the gradients."""

from ammeter.profile.causes.evidence import amount, cost_of_kernels, each_step, of_the_step
from ammeter.profile.results import Finding
from ammeter.profile.workload import Kernel, Operation, Workload


def _is_scaling(operation: Operation, kernel: Kernel) -> bool:
    return operation.op.startswith("_amp_") or "amp_update_scale" in kernel.name


def casts_and_scaling(work: Workload) -> Finding | None:
    cost = cost_of_kernels(
        work, lambda each, kernel: each.cast or _is_scaling(each, kernel), with_launches=True
    )
    if not cost.matters:
        return None
    scales = cost_of_kernels(work, _is_scaling).launches > 0
    fix = (
        "Use torch.compile, which fuses casts away. Weights are cast once a step, so a larger batch thins "
        "those out; activations are cast around what autocast keeps in float32 (interpolate, layer_norm)."
    )
    if scales and (work.capability or (0, 0)) >= (8, 0):
        fix += " On this GPU, bfloat16 needs no GradScaler."
    elif scales:
        fix += " A fused=True optimizer unscales inside its own kernel."
    return cost.finding(
        "casts-and-scaling",
        f"Casts{' and loss scaling' * scales} launch {amount(cost.launches, 'kernel')} {each_step(work)} and "
        f"take {of_the_step(work, cost.share)}, their launches included.",
        fix,
    )
