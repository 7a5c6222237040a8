"""An optimizer that makes several passes, or several launches, for each parameter."""

from ammeter.profile.causes.evidence import amount, cost_of_kernels, each_step, of_the_step
from ammeter.profile.results import Finding
from ammeter.profile.workload import Kind, Workload

_WITH_FUSED_KERNEL = ("Adam", "AdamW", "SGD")
_WITH_FOREACH = ("Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")


def unfused_optimizer(work: Workload) -> Finding | None:
    def using(*marks: str) -> set[str | None]:
        return {
            each.optimizer
            for each in work.operations
            if any(mark in name for mark in marks for name in (each.op, *(k.name for k in each.kernels)))
        }

    mendable = {*_WITH_FUSED_KERNEL, *(set(_WITH_FOREACH) - using("_foreach_"))} - using("fused", "Fused")
    if _is_plain_sgd(work):
        mendable.discard("SGD")
    cost = cost_of_kernels(
        work,
        lambda each, kernel: each.optimizer in mendable and kernel.kind is Kind.OTHER,
        with_launches=True,
    )
    if not cost.matters:
        return None
    name = cost.operations[0].optimizer
    return cost.finding(
        "unfused-optimizer",
        f"{name}.step launches {amount(cost.launches, 'kernel')} {each_step(work)} and takes "
        f"{of_the_step(work, cost.share)}, their launches included.",
        f"Pass {'fused' if name in _WITH_FUSED_KERNEL else 'foreach'}=True to torch.optim.{name}.",
    )


def _is_plain_sgd(work: Workload) -> bool:
    """Without momentum or weight decay it is one foreach op, which leaves nothing to fuse."""
    ops = {each.op for each in work.operations if each.optimizer == "SGD"}
    return len(ops) == 1 and ops.pop().startswith("_foreach_")
