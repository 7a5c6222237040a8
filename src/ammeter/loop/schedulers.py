"""Sees learning-rate schedulers: what each is laid out for, and when it is stepped."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import islice, pairwise
from typing import Any
from weakref import WeakKeyDictionary, ref

from torch.optim import lr_scheduler as lr

from ammeter.base.sites import Site, arguments_of
from ammeter.base.torch_private.observing import parts_of_scheduler
from ammeter.dataflow.numbers import is_traced, plain
from ammeter.dataflow.tags import origin_of
from ammeter.dataflow.values import parameters_of
from ammeter.loop import hooks
from ammeter.loop.events import SchedulerMade, SchedulerStep
from ammeter.loop.lengths import LoaderLengths
from ammeter.loop.records import LoaderLength, Scheduler, SchedulerKind
from ammeter.loop.tracker import Tracker
from ammeter.loop.updates import rate_of

_LONGEST_PROBE = 20_000


class Schedulers(Tracker):
    def start(self) -> None:
        self._lengths = self.loop.use(LoaderLengths)
        self._records: WeakKeyDictionary[Any, Scheduler] = WeakKeyDictionary()
        self._depth = 0  # constructors and containers step schedulers too
        arounds: dict[str, Callable[..., Any]] = {"__init__": self._construct, "step": self._step}
        hooks.wrap_family(self.tracer.patches, self.tracer, lr.LRScheduler, arounds)

    def _nested(self, call: Callable[[], Any]) -> Any:
        self._depth += 1
        try:
            return call()
        finally:
            self._depth -= 1

    def _construct(self, original: Callable[..., None], scheduler: Any, /, *args: Any, **kwargs: Any) -> None:
        self._nested(partial(original, scheduler, *args, **kwargs))
        if not self._depth:
            per_batch = isinstance(scheduler, lr.OneCycleLR) and (kwargs.get("steps_per_epoch") or 0) > 1
            self.tracer.guarded(self._record, scheduler, per_batch)

    def _record(self, scheduler: Any, built_per_batch: bool = False) -> Scheduler | None:
        if scheduler not in self._records and hasattr(getattr(scheduler, "optimizer", None), "param_groups"):
            kind, horizon = _layout(scheduler)
            record = self._records[scheduler] = Scheduler(
                name=type(scheduler).__name__,
                site=self.site(),
                parameter=next(map(id, parameters_of(scheduler.optimizer)), 0),
                kind=kind,
                position=_Position(scheduler),
                horizon=horizon,
                built_per_batch=built_per_batch or _counts_batches(scheduler, within_functions=False),
                uses_loader_length=_counts_batches(scheduler, within_functions=True),
                knows_loader_length=self._lengths.was_asked,
                passed_at=self._numbers_passed(),
                milestones=_milestones_of(scheduler),
            )
            self.emit(SchedulerMade(record.site, record))
        return self._records.get(scheduler)

    def _numbers_passed(self) -> dict[float, Site | None]:
        user = self.tracer.user
        frames = [
            frame for frame, _ in traceback.walk_stack(sys._getframe()) if user.path(frame.f_code.co_filename)
        ]
        return {
            plain(value): user.site(caller)
            for frame, caller in pairwise(frames)
            for value in arguments_of(frame)
            if isinstance(value, int)
        }

    def _step(self, original: Callable[..., Any], scheduler: Any, /, *args: Any, **kwargs: Any) -> Any:
        tracer = self.tracer
        record = None if self._depth else tracer.guarded(self._record, scheduler)
        if record is None:
            return original(scheduler, *args, **kwargs)
        before = tracer.guarded(rate_of, scheduler.optimizer) or 0.0
        try:
            return self._nested(partial(original, scheduler, *args, **kwargs))
        finally:
            after = tracer.guarded(rate_of, scheduler.optimizer) or 0.0
            tracer.guarded(record.position)
            positioned = record.kind != "plateau" and any(a is not None for a in (*args, *kwargs.values()))
            score = next(iter((*args, *kwargs.values())), None) if record.kind == "plateau" else None
            maximises = getattr(scheduler, "mode", None) == "max"
            tracer.emit(SchedulerStep(tracer.site(), record, positioned, before, after, score, maximises))


class _Position:
    """It outlives its scheduler, which a script's `main` drops before the run is judged."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = ref(scheduler)
        self._latest: int | None = None

    def __call__(self) -> int | None:
        if isinstance(position := getattr(self._scheduler(), "last_epoch", None), int):
            self._latest = int(position)
        return self._latest


def _layout(scheduler: Any) -> tuple[SchedulerKind, Callable[[], int | None]]:
    if type(scheduler) is lr.LambdaLR:
        return "other", cache(partial(_probe, scheduler.lr_lambdas[0]))
    if isinstance(scheduler, lr.SequentialLR | lr.ChainedScheduler):
        parts, starts = parts_of_scheduler(scheduler)
        layouts = [_layout(part) for part in (parts[-1:] if starts else parts)]
        start = int(starts[-1]) if starts else 0
        ends = any(kind == "finite" for kind, _ in layouts)
        return "finite" if ends else "other", lambda: start + max(each() or 0 for _, each in layouts) or None
    kind: SchedulerKind = "other"
    steps = None
    if isinstance(scheduler, lr.OneCycleLR):
        kind, steps = "cycle", int(scheduler.total_steps)
    elif isinstance(scheduler, lr.CyclicLR):
        kind, steps = "cycle", int(scheduler.total_size)
    elif type(scheduler) is lr.CosineAnnealingLR:
        kind, steps = "finite", int(scheduler.T_max)
    elif type(scheduler) is lr.PolynomialLR or (type(scheduler) is lr.LinearLR and scheduler.end_factor == 0):
        kind, steps = "finite", int(scheduler.total_iters)
    elif type(scheduler) is lr.LinearLR:
        steps = int(scheduler.total_iters)
    elif type(scheduler) is lr.CosineAnnealingWarmRestarts:
        kind, steps = "restarts", int(scheduler.T_0)
    elif type(scheduler) is lr.StepLR:
        kind, steps = "decay", int(scheduler.step_size)
    elif type(scheduler) is lr.MultiStepLR:
        kind, steps = "decay", int(max(scheduler.milestones, default=0))
    elif type(scheduler) is lr.ExponentialLR:
        kind, steps = "decay", 1
    elif isinstance(scheduler, lr.ReduceLROnPlateau):
        kind, steps = "plateau", scheduler.patience
    return kind, lambda: steps


def _counts_batches(value: Any, within_functions: bool, depth: int = 6) -> bool:
    if is_traced(value):
        return origin_of(value).newest(LoaderLength) is not None
    parts: Iterable[Any] = ()
    if isinstance(value, lr.LRScheduler):
        parts = [vars(value)]
    elif isinstance(value, dict | list | tuple):
        parts = (*value, *value.values()) if isinstance(value, dict) else value
    elif within_functions and isinstance(value, partial):
        parts = (*value.args, *value.keywords.values())
    elif within_functions and inspect.isfunction(value):
        with suppress(ValueError):  # a cell that is not filled yet
            used = inspect.getclosurevars(value)
            parts = (*used.nonlocals.values(), *used.globals.values(), *(value.__defaults__ or ()))
    return depth > 0 and any(_counts_batches(part, within_functions, depth - 1) for part in islice(parts, 64))


def _probe(factor: Callable[[int], float]) -> int | None:
    """The step at which a schedule written as a function has come down from its peak and stops falling."""
    try:
        peak = previous = float(factor(0))
        for step in range(1, _LONGEST_PROBE):
            value = float(factor(step))
            if previous <= peak * 0.2 < peak and (value >= previous or previous <= 0):
                return step - 1
            peak, previous = max(peak, value), value
    except Exception:  # the script's function owes nothing to steps that its run never takes
        return None
    return None


def _milestones_of(scheduler: Any) -> tuple[float, ...]:
    """Of a `StepLR`, the first."""
    if type(scheduler) is lr.StepLR:
        return (float(scheduler.step_size),)
    return tuple(map(float, scheduler.milestones)) if type(scheduler) is lr.MultiStepLR else ()
