"""Keeps an exact twin of each sum that is accumulated in 16 bits."""

from dataclasses import dataclass

import torch

from ammeter.base.sites import Site
from ammeter.observe.events import HalfSumGrew
from ammeter.observe.records import Forward
from ammeter.observe.tracer import Operation, Tracer
from ammeter.observe.values import HALF_TYPES, as_float64, dtype_name, fills_storage, shape_of, size_of

_LARGEST = 1 << 16


@dataclass(frozen=True)
class _Sum:
    site: Site | None
    forward: Forward | None
    terms: int = 1
    exact: torch.Tensor | None = None
    magnitude: float = 0.0
    stalls: int = 0


class RunningSumTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._overwritten: torch.Tensor | None = None
        tracer.on_operations(["before add_"], self._keep_operand)
        tracer.on_operations(["add"], self._add)

    def _keep_operand(self, operation: Operation) -> None:
        self._overwritten = as_float64(operation.args[0]) if operation.origins[0].running_sum else None

    def _add(self, operation: Operation) -> None:
        dtype = getattr(operation.result, "dtype", None)
        if dtype_name(dtype) not in map(dtype_name, HALF_TYPES) or size_of(operation.result) > _LARGEST:
            return
        if len(operation.args) != 2 or operation.origins[0].weight:
            return
        site = self._tracer.site()
        for side in (0,) if operation.in_place else (0, 1):
            state: _Sum | None = operation.origins[side].running_sum
            forward = operation.origins[1 - side].newest(Forward)
            # A residual stream is a sum too, but all its terms come from one forward pass.
            is_new_term = self._tracer.thread.forward is None or (state and forward is not state.forward)
            if state and state.site == site and is_new_term and self._extend(operation, side, state, forward):
                return
        inside_model = self._tracer.thread.forward is not None and size_of(operation.result) > 1
        if not inside_model:
            operation.out.running_sum = _Sum(site, operation.out.newest(Forward))

    def _extend(self, operation: Operation, side: int, state: _Sum, forward: Forward | None) -> bool:
        before = self._overwritten if operation.in_place else as_float64(operation.args[side])
        term, after = as_float64(operation.args[1 - side]), as_float64(operation.result)
        if before is None or term is None or after is None or before.shape != after.shape:
            return False
        if operation.in_place and not fills_storage(operation.result):
            return False
        term = term.to(after.device).expand(shape_of(after)) * operation.kwargs.get("alpha", 1)
        if not term.isfinite().all():
            return False
        exact = (before if state.exact is None else state.exact) + term
        magnitude = (state.magnitude or float(before.abs().sum())) + float(term.abs().sum())
        stalled = bool(term.any()) and bool((after == before)[term != 0].double().mean() > 0.5)
        state = _Sum(state.site, forward, state.terms + 1, exact, magnitude, state.stalls + stalled)
        operation.out.running_sum = state
        if exact.isfinite().all() and magnitude:
            source = self._tracer.source
            per_batch = source is not None and source.batches == state.terms
            worst = int((after - exact).abs().nan_to_num().argmax())
            self._tracer.emit(
                HalfSumGrew(
                    site=state.site,
                    dtype=dtype_name(operation.result.dtype),
                    terms=state.terms,
                    value=float(after.flatten()[worst]),
                    exact=float(exact.flatten()[worst]),
                    drift=float((after - exact).abs().sum()) / magnitude,
                    stalls=state.stalls,
                    full_terms=source.full_length if source and per_batch else None,
                )
            )
        return True
