"""Sees a column meet a row, and follows the square that results to a sum or a mean over all of it."""

from ammeter.observe.events import BroadcastReduced
from ammeter.observe.provenance import Origin, origin_of
from ammeter.observe.records import Forward
from ammeter.observe.tracer import FunctionCall, Operation, Tracer
from ammeter.observe.values import shape_of, size_of

_BINARY = "sub add mul div eq ne".split()
# A kernel, a hinge or a mask after the broadcast shows that all pairs were wanted, so those are not here.
_ELEMENTWISE = "abs pow sqrt neg rsub _to_copy clone where lt le gt ge log log1p cosh".split()
_REDUCTIONS = "mean sum linalg_vector_norm count_nonzero".split()
_BROADCASTING_LOSSES = "mse_loss l1_loss smooth_l1_loss huber_loss poisson_nll_loss kl_div".split()


def _crossed(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...] | None:
    """The result's shape, if `a` and `b` are [N, 1, ...] and [N, ...] in either order."""
    column, row = (a, b) if len(a) > len(b) else (b, a)
    if row and row[0] > 1 and column == (row[0], 1, *row[1:]):
        return (row[0], *row)
    return None


def _are_prediction_and_target(a: Origin, b: Origin) -> bool:
    """Pairs within one set of outputs, or within the labels, are compared on purpose."""
    first, second = set(a.all(Forward)), set(b.all(Forward))
    if first and second:
        return first.isdisjoint(second) and a.differentiable != b.differentiable
    return bool(first or second) and not a.weight and not b.weight


class BroadcastTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        tracer.on_operations(_BINARY, self._combine)
        tracer.on_operations(_ELEMENTWISE, self._carry)
        tracer.on_operations(_REDUCTIONS, self._reduce)
        tracer.on_functions(_BROADCASTING_LOSSES, self._loss)

    def _combine(self, operation: Operation) -> None:
        if len(operation.args) < 2 or not operation.out.marks:
            return
        self._carry(operation)
        shapes = shape_of(operation.args[0]), shape_of(operation.args[1])
        result = _crossed(*shapes)
        if result and not operation.out.spread and _are_prediction_and_target(*operation.origins[:2]):
            operation.out.spread = BroadcastReduced(self._tracer.site(), shapes, result)

    @staticmethod
    def _carry(operation: Operation) -> None:
        spread = next((origin.spread for origin in operation.origins if origin.spread), None)
        if spread is None or shape_of(operation.result) != spread.result:
            return
        operands = zip(operation.args, operation.origins, strict=True)
        if all(origin.spread or shape_of(value) != spread.result for value, origin in operands):
            operation.out.spread = spread

    def _reduce(self, operation: Operation) -> None:
        spread = operation.origins[0].spread
        if spread and size_of(operation.result) == 1 and shape_of(operation.args[0]) == spread.result:
            self._tracer.emit(spread)

    def _loss(self, call: FunctionCall) -> None:
        prediction, target = call.argument(0, "input"), call.argument(1, "target")
        shapes = shape_of(prediction), shape_of(target)
        result = _crossed(*shapes)
        is_reduced = size_of(call.result) == 1
        if result and is_reduced and (origin_of(prediction).from_model or origin_of(target).from_model):
            self._tracer.emit(BroadcastReduced(self._tracer.site(), shapes, result))
        elif result and origin_of(call.result).marks:
            origin_of(call.result).spread = BroadcastReduced(self._tracer.site(), shapes, result)
