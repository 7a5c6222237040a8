"""Assembles the trackers, and switches them on and off together."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

import torch
import torch.distributed as dist

from ammeter.base.patching import Patches
from ammeter.base.sites import UserCode
from ammeter.base.torch_private.interception import import_dynamo, no_dispatch_modes, no_function_modes
from ammeter.base.torch_private.scripting import TRACING_ENTRIES, keep_torchscript_working
from ammeter.observe.activations import ActivationTracker
from ammeter.observe.autocasting import AutocastTracker
from ammeter.observe.backwards import BackwardTracker
from ammeter.observe.broadcasting import BroadcastTracker
from ammeter.observe.collectives import CollectiveTracker
from ammeter.observe.comparisons import ComparisonTracker
from ammeter.observe.events import Crashed
from ammeter.observe.figures import FigureTracker
from ammeter.observe.finiteness import FinitenessTracker
from ammeter.observe.forwards import ForwardTracker
from ammeter.observe.gradients import GradientLedger
from ammeter.observe.hand_updates import HandUpdateTracker
from ammeter.observe.left_out import LeftOutTracker
from ammeter.observe.library_metrics import LibraryMetricTracker
from ammeter.observe.loaders import LoaderTracker
from ammeter.observe.lockstep import Lockstep
from ammeter.observe.loss_terms import LossTermTracker
from ammeter.observe.modes import CallMode, OperationMode
from ammeter.observe.optimizers import OptimizerTracker
from ammeter.observe.readouts import ReadoutTracker
from ammeter.observe.replicas import ReplicaTracker
from ammeter.observe.retention import RetentionTracker
from ammeter.observe.rounding import RoundingTracker
from ammeter.observe.running_sums import RunningSumTracker
from ammeter.observe.saving import SaveTracker
from ammeter.observe.scaled_values import ScaledValueTracker
from ammeter.observe.scalers import ScalerTracker
from ammeter.observe.schedulers import SchedulerTracker
from ammeter.observe.tallies import TallyTracker
from ammeter.observe.tracer import Tracer
from ammeter.observe.underflow import UnderflowTracker

_running: "WeakSet[Tracer]" = WeakSet()


def _switch_off_in_child() -> None:
    """Nobody would hear a forked loader worker's events."""
    for tracer in _running:
        tracer.active = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_switch_off_in_child)


class Observer:
    """Watches this process until `patches` is closed. `lockstep` needs every rank to be watched."""

    def __init__(self, user: UserCode, patches: Patches, lockstep: bool) -> None:
        import_dynamo()
        self.tracer = tracer = Tracer(user, patches)
        _running.add(tracer)
        patches.callback(setattr, tracer, "active", False)

        loaders = LoaderTracker(tracer)
        self.forwards = ForwardTracker(tracer)
        self.autocast = AutocastTracker(tracer)
        self.saves = SaveTracker(tracer)
        ledger = GradientLedger(tracer)
        BackwardTracker(tracer, ledger, self.autocast)
        self.optimizers = OptimizerTracker(tracer, ledger)
        ScalerTracker(tracer, self.optimizers, ledger)
        HandUpdateTracker(tracer, self.optimizers)
        SchedulerTracker(tracer, loaders)
        LeftOutTracker(tracer, self.forwards)
        LossTermTracker(tracer, ReadoutTracker(tracer))
        FigureTracker(tracer, TallyTracker(tracer))
        self._finiteness = FinitenessTracker(tracer)
        self._underflow = UnderflowTracker(tracer)
        tracer.backward_op_hook = self._check_backward_op
        ScaledValueTracker(tracer)
        ActivationTracker(tracer)
        ComparisonTracker(tracer)
        BroadcastTracker(tracer)
        RoundingTracker(tracer)
        RunningSumTracker(tracer)
        RetentionTracker(tracer)
        LibraryMetricTracker(tracer)
        self._lockstep = Lockstep(tracer) if lockstep and dist.is_available() else None
        if dist.is_available():
            CollectiveTracker(tracer, self._lockstep)
            ReplicaTracker(tracer)

        keep_torchscript_working(patches)
        for owner, name in TRACING_ENTRIES:
            tracer.wrap(owner, name, self._unwatched)
        tracer.wrap(threading.Thread, "start", self._start_thread)
        tracer.wrap(torch.overrides, "has_torch_function", _ignoring_modes)
        patches.set(torch.Tensor, "__new__", staticmethod(partial(_construct_subclass, torch.Tensor.__new__)))
        patches.enter_context(CallMode(tracer))
        patches.enter_context(OperationMode(tracer))

    @property
    def parted_from_peers(self) -> bool:
        return self._lockstep is not None and self._lockstep.has_stopped

    def end(self, error: BaseException | None) -> None:
        tracer = self.tracer
        self.autocast.flush()
        if isinstance(error, Exception) and not self.parted_from_peers:
            tracer.emit(Crashed(tracer.user.site_of(error), type(error).__name__, str(error)))
        if self._lockstep:
            self._lockstep.end(finished=error is None)

    def _check_backward_op(
        self, op: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any
    ) -> None:
        self._finiteness.check_backward_op(name, args, result)
        self._underflow.check_backward_op(op, name, args, kwargs, result)

    def _unwatched(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A traced pass is no training or evaluation, and what trackers compute would enter its graph."""
        self.tracer.active = False
        try:
            return original(*args, **kwargs)
        finally:
            self.tracer.active = True

    def _start_thread(self, original: Callable[..., None], thread: threading.Thread) -> None:
        """Modes are per thread. Follow the threads that the script starts, not a library's workers."""
        run = thread.run

        def watched_run() -> None:
            del thread.run
            with CallMode(self.tracer), OperationMode(self.tracer):
                run()

        target = getattr(thread, "_target", None) or type(thread).run
        filename = getattr(getattr(target, "__code__", None), "co_filename", "<")
        if self.tracer.user.path(filename) or "concurrent" in filename or "parallel_apply" in filename:
            thread.run = watched_run  # type: ignore[method-assign]
        original(thread)


def _ignoring_modes(original: Callable[..., bool], arguments: Any) -> bool:
    """Attention layers leave their fast path under any function mode, and its rounding differs."""
    with no_function_modes():
        return original(arguments)


def _construct_subclass(original: Callable[..., Any], kind: type, /, *args: Any, **kwargs: Any) -> Any:
    """Torch cannot run a tensor subclass's constructor under a dispatch mode."""
    if kind is torch.Tensor:
        return original(kind, *args, **kwargs)
    with no_dispatch_modes():
        return original(kind, *args, **kwargs)
