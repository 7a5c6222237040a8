"""Sees data rounded to decimal places, and follows it to a loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ammeter.observe.events import DataRounded
from ammeter.observe.provenance import Origin, Rounded, origin_of
from ammeter.observe.traced_arrays import trace_value
from ammeter.observe.traced_numbers import is_traced
from ammeter.observe.tracer import LossGraph, Operation, Tracer
from ammeter.observe.values import as_float64, scalar_of, size_of


@dataclass(frozen=True)
class _Shifted:
    """Data multiplied by a power of ten, as in round(x * 1e4) / 1e4."""

    decimals: int
    rounded: Rounded | None = None


def _decimal_shift(operation: Operation, side: int) -> int | None:
    factor = scalar_of(operation.args[side]) if len(operation.args) == 2 else None
    if not factor or factor < 0 or not math.isfinite(factor):
        return None
    shift = math.log10(factor) * (-1 if operation.name == "div" else 1)
    return round(shift) if abs(shift - round(shift)) < 1e-6 else None


class RoundingTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._shifted: WeakKeyDictionary[Origin, _Shifted] = WeakKeyDictionary()
        tracer.on_operations(["round", "floor", "trunc"], self._round)
        tracer.on_operations(["mul", "div"], self._shift)
        tracer.subscribe(LossGraph, self._report)
        for name in ("round", "around"):
            tracer.wrap(np, name, self._round_array)

    def _measure(self, before: Any, after: Any, decimals: int) -> Rounded | None:
        exact, rounded = as_float64(before), as_float64(after)
        if exact is None or rounded is None or not exact.any():
            return None
        error = float((rounded - exact).nan_to_num().norm() / exact.nan_to_num().norm())
        zeroed = float(((rounded == 0) & (exact != 0)).double().mean())
        return Rounded(decimals, error, zeroed, site=self._tracer.site())

    def _round(self, operation: Operation) -> None:
        if operation.out.from_model:
            return
        decimals = operation.kwargs.get("decimals") or next(iter(operation.args[1:2]), 0)
        shifted = self._shifted.get(operation.origins[0])
        if isinstance(decimals, int) and decimals > 0:
            if operation.in_place:
                mark = self._estimate(operation.result, decimals)
            else:
                mark = self._measure(operation.args[0], operation.result, decimals)
            if mark:
                operation.out.add(mark)
        elif shifted and not operation.in_place:
            mark = self._measure(operation.args[0], operation.result, shifted.decimals)
            self._shifted[operation.out] = _Shifted(shifted.decimals, mark)

    def _estimate(self, rounded: Any, decimals: int) -> Rounded | None:
        """The values before an in-place rounding are gone, so take its error as uniform over one step."""
        values = as_float64(rounded)
        if values is None or not values.any():
            return None
        error = 10.0**-decimals / math.sqrt(12) / float(values.square().mean().sqrt())
        return Rounded(decimals, error, float((values == 0).double().mean()), site=self._tracer.site())

    def _shift(self, operation: Operation) -> None:
        if operation.out.from_model or size_of(operation.result) < 2:
            return
        side = 0 if size_of(operation.args[0]) > 1 else 1
        shift = _decimal_shift(operation, 1 - side)
        shifted = self._shifted.get(operation.origins[side])
        if shifted and shifted.rounded and shift == -shifted.decimals:
            operation.out.add(shifted.rounded)
        elif shift and shift > 0:
            self._shifted[operation.out] = _Shifted(shift)

    def _round_array(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        decimals = args[1] if len(args) > 1 else kwargs.get("decimals", 0)
        if not args or type(result) is not np.ndarray or is_traced(args[0]) or result is args[0]:
            return result
        if not isinstance(decimals, int) or decimals < 1 or not self._tracer.called_by_user():
            return result
        mark = self._tracer.look(self._measure, args[0], result, decimals)
        return trace_value(self._tracer, result, Origin(frozenset([mark]))) if mark else result

    def _report(self, graph: LossGraph) -> None:
        for mark in (mark for root in graph.roots for mark in origin_of(root).all(Rounded)):
            self._tracer.emit(DataRounded(mark.site, mark.decimals, mark.relative_error, mark.zeroed_share))
