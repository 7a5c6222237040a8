"""Sees the calls of torch's GradScaler."""

from collections.abc import Callable
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from torch.amp import GradScaler

from ammeter.observe.events import ScalerCall, ScalerGivenNonOptimizer
from ammeter.observe.gradients import GradientLedger
from ammeter.observe.optimizers import OptimizerTracker, parameters_of
from ammeter.observe.provenance import Origin, origin_of, own_origin
from ammeter.observe.records import Scaler
from ammeter.observe.scaled_values import ScaledLoss
from ammeter.observe.traced_numbers import trace_number
from ammeter.observe.tracer import Tracer
from ammeter.observe.values import tensors_in


class ScalerTracker:
    def __init__(self, tracer: Tracer, optimizers: OptimizerTracker, ledger: GradientLedger) -> None:
        self._tracer, self._optimizers, self._ledger = tracer, optimizers, ledger
        self._records: WeakKeyDictionary[GradScaler, Scaler] = WeakKeyDictionary()
        self._read_scale = GradScaler.get_scale
        self._in_step = False
        wrappers: dict[str, Callable[..., Any]] = {
            "__init__": self._construct,
            "scale": self._scale,
            "unscale_": self._unscale,
            "step": self._step,
            "update": self._update,
            "get_scale": self._get_scale,
            "state_dict": self._save,
            "load_state_dict": self._load,
        }
        for name, around in wrappers.items():
            tracer.wrap(GradScaler, name, around)

    def _record(self, scaler: GradScaler) -> Scaler | None:
        """None for a disabled scaler, which does nothing."""
        return self._tracer.look(self._refresh, scaler) if scaler.is_enabled() else None

    def _refresh(self, scaler: GradScaler) -> Scaler:
        scale = float(self._read_scale(scaler))
        if scaler not in self._records:
            self._records[scaler] = Scaler(self._tracer.site(), scale, self._tracer.steps, scale)
        self._records[scaler].scale = scale
        return self._records[scaler]

    def _construct(
        self, original: Callable[..., None], scaler: GradScaler, /, *args: Any, **kwargs: Any
    ) -> None:
        original(scaler, *args, **kwargs)
        self._record(scaler)

    def _scale(self, original: Callable[..., Any], scaler: GradScaler, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        if record := self._record(scaler):
            self._tracer.look(self._mark_scaled, outputs, scaled, record)
        return scaled

    def _mark_scaled(self, losses: Any, scaled: Any, record: Scaler) -> None:
        for loss, product in zip(tensors_in(losses), tensors_in(scaled), strict=False):
            origin = own_origin(product)
            origin.add(ScaledLoss(record.scale, site=self._tracer.site()))
            origin.non_finite = origin_of(
                loss
            ).non_finite  # overflowing here is part of the search for a scale

    def _announce(self, record: Scaler, method: Literal["unscale_", "step"], optimizer: Any) -> None:
        pending = self._ledger.sources(parameters_of(optimizer))
        self._tracer.emit(
            ScalerCall(self._tracer.site(), record, method, self._optimizers.record(optimizer), pending)
        )

    def _unscale(self, original: Callable[..., None], scaler: GradScaler, optimizer: Any) -> None:
        record = None if self._in_step or not hasattr(optimizer, "param_groups") else self._record(scaler)
        if record:
            self._tracer.look(self._announce, record, "unscale_", optimizer)
        original(scaler, optimizer)
        if record:
            self._tracer.look(self._note_unscaled, optimizer)

    def _note_unscaled(self, optimizer: Any) -> None:
        site = self._tracer.site()
        for _, entry in self._ledger.entries(parameters_of(optimizer)):
            entry.unscaled_at = site

    def _step(
        self, original: Callable[..., Any], scaler: GradScaler, /, optimizer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        tracer, record = self._tracer, self._record(scaler)
        if not hasattr(optimizer, "param_groups"):
            if record or isinstance(optimizer, torch.optim.lr_scheduler.LRScheduler):
                tracer.emit(ScalerGivenNonOptimizer(tracer.site(), type(optimizer).__name__))
            record = None
        if record is None:
            return original(scaler, optimizer, *args, **kwargs)
        tracer.look(self._announce, record, "step", optimizer)
        steps_before = tracer.steps
        self._in_step, self._optimizers.scaler = True, record
        try:
            result = original(scaler, optimizer, *args, **kwargs)
            if tracer.steps == steps_before:
                self._optimizers.note_skipped(optimizer)
            return result
        finally:
            self._in_step, self._optimizers.scaler = False, None

    def _update(
        self, original: Callable[..., None], scaler: GradScaler, /, *args: Any, **kwargs: Any
    ) -> None:
        if record := self._record(scaler):
            self._tracer.emit(ScalerCall(self._tracer.site(), record, "update"))
        original(scaler, *args, **kwargs)
        self._record(scaler)

    def _get_scale(self, original: Callable[..., float], scaler: GradScaler) -> Any:
        scale = original(scaler)
        if not scaler.is_enabled() or not self._tracer.called_by_user():
            return scale
        return trace_number(self._tracer, scale, Origin(frozenset([ScaledLoss(scale, site=None)])))

    def _save(self, original: Callable[..., dict[str, Any]], scaler: GradScaler) -> dict[str, Any]:
        if record := self._record(scaler):
            record.state_saved = True
        state = original(scaler)
        if "scale" in state:
            state["scale"] = float(state["scale"])
        return state

    def _load(self, original: Callable[..., None], scaler: GradScaler, /, *args: Any, **kwargs: Any) -> None:
        original(scaler, *args, **kwargs)
        if record := self._record(scaler):
            record.state_loaded = True
