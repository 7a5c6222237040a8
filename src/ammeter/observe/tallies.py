"""Follows the weight that each evaluation batch has in a figure, through sums and scalings."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from ammeter.base.sites import Site
from ammeter.observe.events import BatchesAveraged, BatchShare
from ammeter.observe.provenance import Measured, Origin, origin_of
from ammeter.observe.records import Batch, Mark
from ammeter.observe.tracer import Operation, Tracer
from ammeter.observe.values import is_dense, scalar_of, shape_of, size_of

_MOST_BATCHES = 256
_MEAN, _SUM = 1, 2  # ATen's codes for a loss's reduction
_REDUCTION_ARGUMENT = {
    "nll_loss_forward": 3,
    "nll_loss2d_forward": 3,
    "binary_cross_entropy": 3,
    "binary_cross_entropy_with_logits": 4,
    "mse_loss": 2,
    "smooth_l1_loss": 2,
    "huber_loss": 2,
}


@dataclass(eq=False)
class Masked(Mark):
    """Rows were selected or weighted, so the script may have left out a sampler's padding."""


@dataclass(frozen=True)
class Part:
    weight: float  # of the batch's mean
    contribution: float
    values_per_row: float


@dataclass(frozen=True)
class Tally:
    parts: dict[Batch, Part]
    site: Site | None = None  # where batches were first combined
    complete: bool = True

    def times(self, factor: float) -> "Tally":
        parts = {
            b: Part(p.weight * factor, p.contribution * factor, p.values_per_row)
            for b, p in self.parts.items()
        }
        return Tally(parts, self.site, self.complete)

    def averaged(self) -> BatchesAveraged | None:
        """None unless it combines means over the rows of one evaluation's batches."""
        parts = self.parts
        if (
            len(parts) < 2
            or len({b.evaluation for b in parts}) > 1
            or not all(p.weight for p in parts.values())
        ):
            return None
        if len({part.values_per_row for part in parts.values()}) > 1:
            return None
        shares = tuple(BatchShare(b.rows, p.weight, p.contribution / p.weight) for b, p in parts.items())
        return BatchesAveraged(self.site, shares, self.complete)


def total(tallies: Iterable[Tally], site: Site | None) -> Tally:
    parts: dict[Batch, Part] = {}
    first_site, complete = None, True
    for tally in tallies:
        first_site, complete = first_site or tally.site, complete and tally.complete
        for batch, part in tally.parts.items():
            if known := parts.get(batch):
                part = Part(
                    known.weight + part.weight, known.contribution + part.contribution, known.values_per_row
                )
            parts[batch] = part
    if len(parts) > _MOST_BATCHES:
        parts, complete = dict(list(parts.items())[-_MOST_BATCHES // 2 :]), False
    return Tally(parts, first_site or (site if len(parts) > 1 else None), complete)


def _offset(value: Any) -> int:
    return int(value.storage_offset()) if is_dense(value) else 0


def tally_of(value: Any, origin: Origin) -> Tally | None:
    """An origin's tallies are keyed by position, because one small tensor often holds several sums."""
    return origin.tallies.get(_offset(value)) if origin.tallies and size_of(value) == 1 else None


class TallyTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.combined: Batch | None = None  # the latest batch that was seen to be added to another
        tracer.on_operations(["mean", "sum", "count_nonzero", *_REDUCTION_ARGUMENT], self._reduce)
        tracer.on_operations(["add", "sub"], self._add)
        tracer.on_operations(["mul", "div"], self._scale)
        tracer.on_operations(["_to_copy", "clone", "copy", "fill"], self._carry)
        tracer.on_operations(["stack", "cat"], self._stack)
        tracer.on_operations(["index", "masked_select", "index_select", "where", "masked_fill"], self._mask)
        tracer.on_operations(["bitwise_and", "logical_and", "index_put", "scatter", "index_copy"], self._mask)

    def _set(self, operation: Operation, tally: Tally | None) -> None:
        others = operation.origins[0].tallies if operation.in_place else None
        tallies = {
            offset: kept for offset, kept in (others or {}).items() if offset != _offset(operation.result)
        }
        if tally:
            tallies[_offset(operation.result)] = tally
            if len(tally.parts) > 1:
                self.combined = next(reversed(tally.parts))
        operation.out.tallies = tallies

    def _reduce(self, operation: Operation) -> None:
        forward = operation.out.evaluated
        value = scalar_of(operation.result) if forward else None
        if forward is None or forward.batch is None or value is None or not math.isfinite(value):
            return
        values, batch, site = operation.args[0], forward.batch, self._tracer.site()
        count, reduction = size_of(values), _MEAN if operation.name == "mean" else _SUM
        if (position := _REDUCTION_ARGUMENT.get(operation.name)) is not None:
            reduction = operation.args[position] if len(operation.args) > position else _MEAN
        tallies = operation.origins[0].tallies
        if tallies:
            start = _offset(values)
            elements = [tallies[i] for i in range(start, start + count) if i in tallies]
            if len(elements) == count:
                self._set(operation, total(elements, site).times(1 / count if reduction == _MEAN else 1))
                self._note_average(operation)
            return
        if not count or not batch.rows:
            return
        operation.out.add(Measured(self._covers_every_row(operation, batch), site=site))
        weight = 1.0 if reduction == _MEAN else float(batch.rows)
        self._set(operation, Tally({batch: Part(weight, value, count / batch.rows)}))

    @staticmethod
    def _covers_every_row(operation: Operation, batch: Batch) -> bool:
        evaluation = batch.evaluation
        shard = evaluation.source.shard if evaluation.source else None
        whole = {batch.rows, evaluation.samples, evaluation.samples * (shard.ranks if shard else 1)}
        return not operation.out.newest(Masked) and not whole.isdisjoint(shape_of(operation.args[0])[:2])

    def _mask(self, operation: Operation) -> None:
        if not self._tracer.thread.forward and operation.out.evaluated:
            operation.out.add(Masked(site=None))

    def _add(self, operation: Operation) -> None:
        if not operation.out.marks or len(operation.args) < 2 or size_of(operation.result) != 1:
            return
        first, second = (
            tally_of(*pair) for pair in zip(operation.args[:2], operation.origins[:2], strict=True)
        )
        if first or second:
            sign = operation.kwargs.get("alpha", 1) * (-1 if operation.name == "sub" else 1)
            terms = [first, second.times(sign) if second and sign != 1 else second]
            self._set(operation, total(filter(None, terms), self._tracer.site()))

    def _scale(self, operation: Operation) -> None:
        if not operation.out.marks or len(operation.args) < 2:
            return
        if size_of(operation.result) != 1:
            if all(len(shape_of(value)) == 1 for value in operation.args[:2]):
                self._mask(operation)
            return
        for side in (0, 1) if operation.name == "mul" and not operation.in_place else (0,):
            tally = tally_of(operation.args[side], operation.origins[side])
            factor = scalar_of(operation.args[1 - side]) if tally else None
            if tally and factor and math.isfinite(factor) and not operation.origins[1 - side].tallies:
                self._set(operation, tally.times(1 / factor if operation.name == "div" else factor))
                if operation.name == "div":
                    self._note_average(operation)

    def _note_average(self, operation: Operation) -> None:
        self.report(tally_of(operation.result, operation.out))

    def report(self, tally: Tally | None) -> None:
        # While the loader runs, an average is only a progress figure.
        if (
            tally
            and not any(batch.evaluation.in_progress for batch in tally.parts)
            and (event := tally.averaged())
        ):
            self._tracer.emit(event)

    def _carry(self, operation: Operation) -> None:
        side = 1 if operation.name in ("copy", "fill") and len(operation.args) > 1 else 0
        value, origin = operation.args[side], operation.origins[side]
        if size_of(operation.result) == 1 and (origin.tallies or operation.origins[0].tallies):
            self._set(operation, tally_of(value, origin))
        elif (
            origin.tallies and not operation.in_place and isinstance(value, torch.Tensor) and value.dim() == 1
        ):
            operation.out.tallies = origin.tallies if _offset(value) == 0 and value.is_contiguous() else None

    @staticmethod
    def _stack(operation: Operation) -> None:
        parts = operation.args[0]
        if (
            operation.out.evaluated
            and isinstance(parts, list | tuple)
            and size_of(operation.result) == len(parts)
        ):
            tallies = {i: tally_of(part, origin_of(part)) for i, part in enumerate(parts)}
            operation.out.tallies = {i: tally for i, tally in tallies.items() if tally}
