"""Measures how much of a float16 backward pass is flushed to zero, by repeating its steps in float32."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ammeter.observe.events import BackwardStarted, OptimizerStep, UnderflowMeasured
from ammeter.observe.optimizers import is_sampled
from ammeter.observe.records import Backward
from ammeter.observe.tracer import Tracer
from ammeter.observe.values import is_finite, is_measurable, tensors_in

_REPEATED = frozenset({"mm", "bmm", "convolution_backward", "mul", "div", "mse_loss_backward"})
_SMALLEST_JUDGED = 64  # a few values may vanish by chance


class UnderflowTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._sampled: Backward | None = None
        self._sampled_step = -1
        self._nonzero = self._flushed = 0
        self._worst = 0.0
        tracer.subscribe(BackwardStarted, self._start)
        tracer.subscribe(OptimizerStep, self._report)

    def _start(self, event: BackwardStarted) -> None:
        step = self._tracer.steps
        if step != self._sampled_step and (step < 4 or (step >= 8 and is_sampled(step // 2))):
            self._sampled, self._sampled_step = event.backward, step
            self._nonzero, self._flushed, self._worst = 0, 0, 0.0

    def check_backward_op(
        self, op: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any
    ) -> None:
        if self._sampled is None or self._tracer.backward is not self._sampled:
            return
        if name != "_to_copy" and name not in _REPEATED:
            return
        outputs = list(tensors_in(result, 1))
        if not outputs or outputs[0].dtype != torch.float16 or not all(map(is_measurable, outputs)):
            return
        if name == "_to_copy":
            exact = args[0]
        elif any(tensor is outputs[0] for tensor in tensors_in(args)) or kwargs:
            return
        else:
            exact = op(
                *(a.float() if isinstance(a, torch.Tensor) and a.dtype == torch.float16 else a for a in args)
            )
        for got, wanted in zip(outputs, tensors_in(exact, 1), strict=True):
            if is_measurable(wanted) and is_finite(wanted):
                self._count(got, wanted)

    def _count(self, got: torch.Tensor, wanted: torch.Tensor) -> None:
        magnitude = wanted.abs().float()
        lost = magnitude * (got == 0)
        nonzero = int(magnitude.count_nonzero())
        self._nonzero += nonzero
        self._flushed += int(lost.count_nonzero())
        if nonzero >= _SMALLEST_JUDGED:
            self._worst = max(self._worst, float(lost.sum() / magnitude.sum()))

    def _report(self, event: OptimizerStep) -> None:
        backward, self._sampled = self._sampled, None
        if backward and self._nonzero and not event.skipped and not backward.first_non_finite:
            self._tracer.emit(
                UnderflowMeasured(backward.site, self._nonzero, self._flushed, self._worst, backward.scale)
            )
