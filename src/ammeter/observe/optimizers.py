"""Sees each optimizer step, with the state of the gradients that it was given."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary, finalize

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ammeter.base import loss_scales
from ammeter.observe.events import ForwardRan, NonFiniteReached, OptimizerMade, OptimizerStep
from ammeter.observe.gradients import GradientLedger
from ammeter.observe.half_updates import WeightsBefore
from ammeter.observe.provenance import origin_of
from ammeter.observe.records import Optimizer, Scaler
from ammeter.observe.scaled_values import ScaledGradient
from ammeter.observe.tracer import Tracer
from ammeter.observe.values import is_finite, is_measurable, norms_of, scalar_of


def parameters_of(optimizer: Any) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def rate_of(optimizer: Any) -> float | None:
    """The largest learning rate of any group."""
    rates = [scalar_of(group.get("lr")) for group in optimizer.param_groups]
    return max((rate for rate in rates if rate is not None), default=None)


def is_sampled(count: int) -> bool:
    """Costly measurements are taken on the first few occasions, then ever more rarely."""
    return count < 8 or count & (count - 1) == 0


@dataclass(frozen=True)
class Stepped:
    """For trackers: an optimizer has updated these parameters. Nothing may keep it."""

    event: OptimizerStep
    parameters: list[torch.Tensor]


class OptimizerTracker:
    def __init__(self, tracer: Tracer, ledger: GradientLedger) -> None:
        self._tracer, self._ledger = tracer, ledger
        self.scaler: Scaler | None = None  # the one whose step() is running
        self.skipped_steps = 0
        self._records: WeakKeyDictionary[Any, Optimizer] = WeakKeyDictionary()
        self._stepping: tuple[Any, FrameType] | None = None
        self._before: tuple[OptimizerStep, WeightsBefore | None] | None = None
        self._weights_were_finite = True
        tracer.wrap(torch.optim.Optimizer, "add_param_group", self._add_group)
        tracer.patches.callback(register_optimizer_step_pre_hook(self._before_step).remove)
        tracer.patches.callback(register_optimizer_step_post_hook(self._after_step).remove)
        loss_scales.skip_listeners.append(self.note_skipped)
        tracer.patches.callback(loss_scales.skip_listeners.remove, self.note_skipped)
        tracer.subscribe(ForwardRan, lambda event: self._forget_failed_step())

    def record(self, optimizer: Any) -> Optimizer:
        tracer = self._tracer
        record = self._records.get(optimizer)
        if record is None:
            is_torch_own = type(optimizer).__module__.startswith("torch.optim")
            record = self._records[optimizer] = Optimizer(
                type(optimizer).__name__, tracer.site(), is_torch_own
            )
            finalize(optimizer, _release, tracer.holders, record).atexit = False
            tracer.emit(OptimizerMade(record.site, record))
        parameters = frozenset(map(id, parameters_of(optimizer)))
        if parameters != record.parameters:
            _release(tracer.holders, record)
            record.parameters = parameters
        tracer.holders.update(dict.fromkeys(parameters, record))
        return record

    def note_skipped(self, optimizer: Any) -> None:
        if self._tracer.active:
            self._tracer.look(self._prepare, optimizer, True)
            self._tracer.look(self._conclude, optimizer)

    def note_update_by_hand(self, stand_in: Any) -> Optimizer:
        record = self.record(stand_in)
        record.name, record.is_by_hand = "the hand-written update", True
        self._prepare(stand_in, skipped=False)
        if self._before:
            # Only one weight has moved so far, and the script may divide by its loss scale as it goes.
            self._before = (replace(self._before[0], still_scaled_by=None), None)
        self._conclude(stand_in)
        return record

    def _add_group(self, original: Callable[..., None], optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self._tracer.look(self.record, optimizer)

    def _forget_failed_step(self) -> None:
        """No hook runs when a step raises, so look whether its frame is still on the stack."""
        if self._stepping is None:
            return
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._stepping[1]:
            frame = frame.f_back
        if frame is None:
            self._stepping, self._tracer.thread.paused = None, False

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
        tracer = self._tracer
        self._forget_failed_step()
        if self._stepping or not tracer.active:  # one optimizer may wrap another
            return None
        self._stepping = (optimizer, sys._getframe(1))
        tracer.look(self._prepare, optimizer, False)
        tracer.thread.paused = True
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            return None

        def watched_closure(*given: Any, **named: Any) -> Any:
            tracer.thread.paused = False
            loss = closure(*given, **named)
            tracer.look(self._prepare, optimizer, False)
            tracer.thread.paused = True
            return loss

        if len(args) > 1:
            return (args[0], watched_closure, *args[2:]), kwargs
        return args, {**kwargs, "closure": watched_closure}

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if self._stepping and self._stepping[1] is sys._getframe(1):
            self._stepping, self._tracer.thread.paused = None, False
            self._tracer.look(self._conclude, optimizer)

    def _prepare(self, optimizer: Any, skipped: bool) -> None:
        self._before = None
        record = self.record(optimizer)
        parameters = [p for p in parameters_of(optimizer) if p.grad is not None]
        entries = [entry for _, entry in self._ledger.entries(parameters)]
        sources = self._ledger.sources(parameters)
        for backward in sources:
            backward.used = True
        skipped = skipped or bool(scalar_of(getattr(optimizer, "found_inf", None)))
        scaled = None
        if not skipped and self.scaler is None and getattr(optimizer, "grad_scale", None) is None:
            scaled = next(filter(None, (origin_of(p.grad).newest(ScaledGradient) for p in parameters)), None)
        repeated = (
            []
            if sources
            else [e for e in self._ledger.untouched_since_step(parameters) if e.stepped_by is record]
        )
        event = OptimizerStep(
            site=self._tracer.site(),
            optimizer=record,
            skipped=skipped,
            rate=rate_of(optimizer),
            scaler=self.scaler,
            sources=sources,
            with_gradient=len(parameters),
            gradient_norm=math.nan,
            still_scaled_by=scaled.scale if scaled else None,
            carried_over=sum(entry.carried_over for entry in entries),
            repeats=repeated[0].stepped_at if repeated else None,
            half=None,
        )
        measure_half = not skipped and is_sampled(record.steps)
        self._before = (event, WeightsBefore.of(optimizer) if measure_half else None)

    def _conclude(self, optimizer: Any) -> None:
        if self._before is None:
            return
        (event, weights), self._before = self._before, None
        tracer = self._tracer
        parameters = parameters_of(optimizer)
        gradients = {id(p): p.grad for p in parameters if p.grad is not None}
        norms = dict(zip(gradients, norms_of(list(gradients.values())), strict=True))
        self._ledger.after_step(event.optimizer, event.site, norms)
        event = replace(
            event, gradient_norm=math.hypot(*norms.values()), half=weights.compare() if weights else None
        )
        if not event.skipped and self._weights_were_finite:
            self._check_weights(event, parameters)
        tracer.steps += 1
        event.optimizer.steps += 1
        self.skipped_steps += event.skipped
        tracer.emit(Stepped(event, parameters))
        tracer.emit(event)

    def _check_weights(self, event: OptimizerStep, parameters: list[torch.Tensor]) -> None:
        # With finite gradients a step very rarely spoils a weight, and the next loss would show it.
        if math.isfinite(event.gradient_norm) and not is_sampled(event.optimizer.steps):
            return
        updated = [p.detach() for p in parameters if p.grad is not None and is_measurable(p)]
        if any(not is_finite(weight) and weight.isnan().any() for weight in updated) or (
            not math.isfinite(event.gradient_norm) and not all(map(is_finite, updated))
        ):
            self._weights_were_finite = False
            source = next(filter(None, (backward.first_non_finite for backward in event.sources)), None)
            self._tracer.emit(NonFiniteReached(event.site, "weights", source, self._tracer.steps))


def _release(holders: dict[int, Optimizer], record: Optimizer) -> None:
    for key in record.parameters:
        if holders.get(key) is record:
            del holders[key]
