"""Follows values out of torch, into Python and NumPy, and back in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ammeter.base.sites import Site
from ammeter.observe.events import BackwardStarted, OptimizerStep, OutputScored, ReducedFigureRead
from ammeter.observe.provenance import (
    UNKNOWN,
    Compared,
    Cut,
    Measured,
    Origin,
    Reduced,
    origin_of,
    set_origin,
)
from ammeter.observe.records import Backward, Forward
from ammeter.observe.traced_arrays import trace_value
from ammeter.observe.traced_numbers import Shown, derive, is_traced, trace_number
from ammeter.observe.tracer import FunctionCall, Operation, Tracer
from ammeter.observe.values import is_dense, scalar_of

_LONGEST_TRACED_LIST = 16
_FEWEST_PREDICTIONS = 16
_READS = ("item", "tolist", "numpy", "__array__", "__dlpack__", "__float__", "__int__")
_SHOWS = ("__format__", "__repr__", "__bool__")


@dataclass(frozen=True)
class Read:
    """For trackers: a tensor with one element left torch."""

    value: float
    origin: Origin
    is_floating: bool


class ReadoutTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        # JAX, SciPy and float() drop every trace. What comes into torch between a live value's leaving
        # and the next backward pass may have been computed from it.
        self.escape: Cut | None = None
        tracer.on_functions(_READS + _SHOWS, self._read)
        tracer.on_functions(["tensor", "as_tensor", "asarray", "new_tensor"], self._enter)
        tracer.on_operations(["lift_fresh"], self._infer_return)
        tracer.wrap(torch, "from_numpy", self._from_numpy)
        tracer.subscribe(BackwardStarted, self._forget_escape)
        tracer.subscribe(OptimizerStep, self._forget_escape)

    def _forget_escape(self, event: object) -> None:
        self.escape = None

    def _read(self, call: FunctionCall) -> None:
        tensor, tracer = call.args[0], self._tracer
        origin = origin_of(tensor)
        if not origin.marks or not is_dense(tensor):
            return
        self._note_score(origin, tensor.numel())
        if origin.newest(Reduced):
            tracer.emit(ReducedFigureRead(None, frozenset(mark.site for mark in origin.all(Measured))))
        value = scalar_of(tensor)
        if value is not None:
            origin = self._element(tensor, origin)
            tracer.emit(Read(value, origin, tensor.is_floating_point()))
            if call.name in _SHOWS:
                tracer.emit(Shown(value, origin, tensor.is_floating_point()))
        if call.name in _SHOWS:
            return
        if any(forward.is_live and not forward.fed_backward for forward in origin.all(Forward)):
            self.escape = Cut(site=self._site_of_cut(origin), inferred=True)
        worth_tracing = call.name == "numpy" or origin.evaluated or origin.newest(Backward)
        if call.name.startswith("__") or not worth_tracing or not tracer.called_by_user():
            return
        if not isinstance(call.result, list):
            call.result = trace_value(tracer, call.result, origin)
        elif tensor.dim() == 1 and len(tensor) <= _LONGEST_TRACED_LIST:
            elements = [self._element(tensor[i], origin) for i in range(len(tensor))]
            call.result = [trace_number(tracer, *pair) for pair in zip(call.result, elements, strict=True)]

    def _site_of_cut(self, origin: Origin) -> Site | None:
        cut = origin.newest(Cut)
        return cut.site if cut else self._tracer.site()

    def _element(self, tensor: torch.Tensor, origin: Origin) -> Origin:
        """An origin for one element, whose storage may hold others."""
        out = Origin(origin.marks)
        self._tracer.run_hooks(Operation("clone", (tensor,), {}, (origin,), 0.0, out))
        return out

    def _note_score(self, origin: Origin, count: int) -> None:
        forward = origin.evaluated
        if forward is None or forward.batch is None:
            return
        # Predictions that leave torch are taken to be scored there, as with scikit-learn.
        are_classes = origin.meaning and origin.meaning.kind == "classes" and count >= _FEWEST_PREDICTIONS
        are_predictions = are_classes or forward.batch.evaluation.source is not None
        if origin.newest(Compared) or (are_predictions and self._tracer.called_by_user()):
            self._tracer.emit(OutputScored(self._tracer.site(), tuple(origin.all(Forward))))

    def _enter(self, call: FunctionCall) -> None:
        data = call.argument(1 if call.name == "new_tensor" else 0, "data")
        if call.result is data or not isinstance(call.result, torch.Tensor):
            return
        if type(data) in (list, tuple):
            if len(data) <= 4096 and any(origin_of(item) is not UNKNOWN for item in data):
                self._adopt(call.result, "stack", data)
        elif is_traced(data):
            self._adopt(call.result, "clone", data)

    def _adopt(self, tensor: torch.Tensor, name: str, data: Any) -> None:
        origin = derive(self._tracer, name, (data,), {}, tensor)
        if origin.is_live and not origin.newest(Cut):
            origin.add(Cut(site=self._tracer.site()))
        set_origin(tensor, origin)

    def _from_numpy(self, original: Callable[..., torch.Tensor], array: Any) -> torch.Tensor:
        tensor = original(array)
        if is_traced(array):
            self._tracer.look(self._adopt, tensor, "clone", array)
        return tensor

    def _infer_return(self, operation: Operation) -> None:
        if self.escape:
            operation.out.add(self.escape)
