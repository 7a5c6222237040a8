"""Attention written as a product, a softmax and a product, which moves its scores through memory."""

from math import prod

from ammeter.profile.causes.evidence import cost_of_kernels, of_kernel_time
from ammeter.profile.products import Shape
from ammeter.profile.results import Finding
from ammeter.profile.workload import Operation, Workload


def _as_batch(shape: Shape) -> Shape:
    return (prod(shape[:-2]), *shape[-2:]) if len(shape) > 2 else ()


def unfused_attention(work: Workload) -> Finding | None:
    batched = [each for each in work.operations if each.product and each.op in ("bmm", "baddbmm")]
    made = {each.product.result for each in batched if each.product}
    used = {each.shape for each in batched}
    scores = {_as_batch(each.shape) for each in work.operations if each.op == "_softmax"} & made & used

    def is_on_scores(operation: Operation, _: object) -> bool:
        return operation.product is None and _as_batch(operation.shape) in scores

    cost = cost_of_kernels(work, is_on_scores)
    if not cost.matters:
        return None
    return cost.finding(
        "unfused-attention",
        f"Softmax and other passes over attention scores of shape {list(cost.operations[0].shape)} take "
        f"{of_kernel_time(cost)}.",
        "Call torch.nn.functional.scaled_dot_product_attention, which never writes the scores to memory.",
    )
