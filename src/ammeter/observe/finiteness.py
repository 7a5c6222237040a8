"""Finds the operation that first made a NaN or an infinity."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ammeter.base.sites import Site
from ammeter.base.torch_private.interception import next_node_number, running_node_number
from ammeter.observe.events import NonFiniteReached
from ammeter.observe.provenance import LossValue, origin_of
from ammeter.observe.records import NonFiniteSource
from ammeter.observe.tracer import FunctionCall, LossGraph, Operation, Tracer
from ammeter.observe.values import dtype_name, is_finite, is_measurable, tensors_in

CANNOT_MAKE_NON_FINITE = frozenset(
    "clone cat stack relu neg abs sigmoid tanh gelu silu leaky_relu hardtanh embedding index index_select "
    "gather max_pool2d_with_indices max_pool3d_with_indices zero zeros zeros_like ones ones_like rand randn "
    "rand_like randn_like bernoulli uniform normal threshold_backward max_pool2d_with_indices_backward "
    "select_backward slice_backward gelu_backward sigmoid_backward tanh_backward lift_fresh".split()
)
# Their gradients are undefined or unbounded at some finite input.
_SINGULAR = frozenset(
    "sqrt rsqrt pow log log2 log10 log1p div reciprocal acos asin atanh atan2 std var exp "
    "linalg_vector_norm _cdist_forward angle logit xlogy".split()
)
_UNDEFINED_AT_A_POINT = _SINGULAR - {"exp", "var", "linalg_vector_norm"}
_REMEMBERED_NODES = 4096
# A scaled gradient that goes into a penalty spoils the loss whenever the scaler overshoots, which is normal.
SCALE_TOO_LARGE = NonFiniteSource(
    None, "autograd.grad", "float16", "overflow", "the loss scale was too large"
)


def find_source(
    tracer: Tracer, name: str, args: Sequence[Any], result: torch.Tensor, inherited: NonFiniteSource | None
) -> NonFiniteSource | None:
    """What to blame for `result`; None if it is finite."""
    if result.dtype is not torch.float16 and name == "_to_copy" and inherited is None:
        return None
    if not is_measurable(result) or is_finite(result):
        return None
    if inherited and (inherited.cause != "constant" or not result.isnan().any()):
        return inherited
    dtype, site = dtype_name(result.dtype), tracer.site()
    if inherited:
        detail = f"it got the infinities written at {inherited.site} and nothing finite to set against them"
        return NonFiniteSource(site, name, dtype, "undefined", detail)
    if any(isinstance(argument, float) and not math.isfinite(argument) for argument in args):
        return NonFiniteSource(site, name, dtype, "constant", "it wrote a constant that is not finite")
    inputs = [t for t in tensors_in(args) if is_measurable(t) and t.data_ptr() != result.data_ptr()]
    if spoiled := [t for t in inputs if not is_finite(t)]:
        if any(t.isnan().any() for t in spoiled) or result.isnan().any():
            return NonFiniteSource(site, name, dtype, "input", "its input was already not finite")
        return NonFiniteSource(site, name, dtype, "constant", "its input held an infinity")
    if (
        name in _UNDEFINED_AT_A_POINT
        and any(t.min() <= 0 for t in inputs[-1:])
        and not _is_whole_power(name, args)
    ):
        low = inputs[-1].abs().min() if name in ("div", "reciprocal") else inputs[-1].min()
        if low <= 0:
            return NonFiniteSource(site, name, dtype, "undefined", f"it is not defined at {low.item():.3g}")
    if not result.isinf().any() and name in _UNDEFINED_AT_A_POINT | {"mean", "nll_loss_forward"}:
        return NonFiniteSource(site, name, dtype, "undefined", "it is not defined for its input")
    detail = f"its result passed {torch.finfo(result.dtype).max:.5g}, the largest {dtype}"
    if inputs:
        detail += f", from inputs up to {max(t.abs().max().item() for t in inputs):.4g}"
    return NonFiniteSource(site, name, dtype, "overflow", detail)


def _is_whole_power(name: str, args: Sequence[Any]) -> bool:
    return name == "pow" and isinstance(args[1], int | float) and args[1] >= 1 and args[1] % 1 == 0


class FinitenessTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._node_sites: dict[int, tuple[str, Site | None]] = {}
        tracer.on_operations(_SINGULAR, self._remember_node)
        tracer.subscribe(LossGraph, self._check_loss)
        tracer.on_functions(["item", "__float__", "__format__"], self._check_read)

    def check_backward_op(self, name: str, args: Sequence[Any], result: Any) -> None:
        backward = self._tracer.backward
        if backward is None or backward.first_non_finite:
            return
        for tensor in tensors_in(result, 1):
            source = find_source(self._tracer, name, args, tensor, None)
            if source and source.cause != "constant":
                node = running_node_number()
                if node is not None and (known := self._node_sites.get(node)):
                    source = replace(source, operation=known[0], site=known[1])
                    if source.cause != "overflow":
                        source = replace(source, cause="undefined", detail="it is not defined at that input")
                backward.first_non_finite = replace(source, in_backward=True)
                return

    def _remember_node(self, operation: Operation) -> None:
        if operation.out.differentiable:
            self._node_sites[next_node_number() - 1] = (operation.name, self._tracer.site())
            if len(self._node_sites) > _REMEMBERED_NODES:
                del self._node_sites[next(iter(self._node_sites))]

    def _check_loss(self, graph: LossGraph) -> None:
        for root in graph.roots:
            if root.numel() == 1:
                self._report(root)

    def _check_read(self, call: FunctionCall) -> None:
        """A script that skips its NaN losses, or meets them in evaluation, never calls backward on them."""
        tensor = call.args[0]
        if origin_of(tensor).newest(LossValue):
            self._report(tensor)

    def _report(self, loss: torch.Tensor) -> None:
        source = origin_of(loss).non_finite
        if source and source is not SCALE_TOO_LARGE and is_measurable(loss) and not is_finite(loss.detach()):
            self._tracer.emit(NonFiniteReached(self._tracer.site(), "loss", source, self._tracer.steps))
