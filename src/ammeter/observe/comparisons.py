"""Sees a model's output meet the script's labels."""

import torch

from ammeter.observe.activations import Meaning, RoundedOutput
from ammeter.observe.events import LabelsCompared, OutputScored
from ammeter.observe.provenance import Compared
from ammeter.observe.records import Forward
from ammeter.observe.tracer import Operation, Tracer
from ammeter.observe.values import as_float64, shape_of, size_of

_MOST_EXAMINED = 1 << 16


def prediction_side(operation: Operation) -> int | None:
    """Which of two operands came from a model, if just one did."""
    sides = [side for side, origin in enumerate(operation.origins[:2]) if origin.from_model]
    return sides[0] if len(sides) == 1 and len(operation.args) >= 2 else None


class ComparisonTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        tracer.on_operations(["eq", "ne"], self._compare)
        tracer.on_operations(["sub", "mul", "bitwise_and", "logical_and"], self._meet)

    def _meet(self, operation: Operation) -> None:
        if operation.out.evaluated and prediction_side(operation) is not None:
            first, second = map(shape_of, operation.args[:2])
            if first == second and first:
                operation.out.add(Compared(site=self._tracer.site()))

    def _compare(self, operation: Operation) -> None:
        side = prediction_side(operation)
        if side is None or not shape_of(operation.args[1 - side]):
            return
        site = self._tracer.site()
        operation.out.add(Compared(site=site))
        if operation.out.evaluated:
            self._tracer.emit(OutputScored(site, tuple(operation.out.all(Forward))))
        if size_of(operation.result) == 0:
            return
        predictions, labels = as_float64(operation.args[side]), as_float64(operation.args[1 - side])
        if predictions is None or labels is None:
            return
        stride = size_of(operation.result) // _MOST_EXAMINED + 1
        pair = torch.broadcast_tensors(predictions.cpu(), labels.cpu())
        predictions, labels = (tensor.reshape(-1)[::stride] for tensor in pair)
        origin = operation.origins[side]
        meaning: Meaning | None = origin.meaning
        impossible = _impossible(predictions, labels, meaning) & predictions.isfinite() & labels.isfinite()
        shown = int(impossible.double().argmax())
        flat = meaning if meaning and meaning.kind == "flat-argmax" and len(labels) > 1 else None
        self._tracer.emit(
            LabelsCompared(
                site=site,
                count=len(labels),
                impossible=int(impossible.sum()),
                matches=int((predictions == labels).sum()),
                example=(float(predictions[shown]), float(labels[shown])),
                flat_argmax=flat.site if flat else None,
                scores_shape=flat.shape if flat else (),
                rounded_at=frozenset(mark.site for mark in origin.all(RoundedOutput)),
            )
        )


def _impossible(predictions: torch.Tensor, labels: torch.Tensor, meaning: Meaning | None) -> torch.Tensor:
    """Pairs that no amount of training could make equal."""
    whole_predictions, whole_labels = predictions == predictions.round(), labels == labels.round()
    if whole_labels.all() and not whole_predictions.all():
        return ~whole_predictions
    if whole_predictions.all() and not whole_labels.all():
        return ~whole_labels
    kind = meaning.kind if meaning else None
    if kind == "sign" and labels.min() == 0 and labels.max() <= 1:
        return labels == 0
    is_binary = bool(((predictions == 0) | (predictions == 1)).all())
    # -1 also serves as "ignore", but then the labels hold zeros as well.
    if kind == "decision" and is_binary and bool((labels.abs() == 1).all()):
        return labels == -1
    return torch.zeros_like(whole_labels)
