"""Sees learning-rate schedulers: what each is laid out for, and when it is stepped."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

from torch.optim import lr_scheduler as lr

from ammeter.observe.events import SchedulerMade, SchedulerStep
from ammeter.observe.loaders import LoaderTracker
from ammeter.observe.optimizers import parameters_of, rate_of
from ammeter.observe.records import Scheduler
from ammeter.observe.tracer import Tracer

_Kind = Literal["cycle", "finite", "decay", "plateau", "other"]
_LONGEST_PROBE = 5000


class SchedulerTracker:
    def __init__(self, tracer: Tracer, loaders: LoaderTracker) -> None:
        self._tracer, self._loaders = tracer, loaders
        self._records: WeakKeyDictionary[Any, Scheduler] = WeakKeyDictionary()
        self._patched: set[type] = set()
        self._depth = 0  # constructors and containers step schedulers too
        self._patch_family(lr.LRScheduler)

        def patch_new_subclass(kind: type, /, **kwargs: Any) -> None:
            self._patch_family(kind)

        tracer.patches.set(lr.LRScheduler, "__init_subclass__", classmethod(patch_new_subclass))

    def _patch_family(self, kind: type) -> None:
        if kind not in self._patched:
            self._patched.add(kind)
            for name, around in (("__init__", self._construct), ("step", self._step)):
                if name in vars(kind):
                    self._tracer.wrap(kind, name, around)
        subclasses: list[type] = kind.__subclasses__()
        for subclass in subclasses:
            self._patch_family(subclass)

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
            self._tracer.look(self._record, scheduler, per_batch)

    def _record(self, scheduler: Any, built_per_batch: bool = False) -> Scheduler | None:
        if scheduler not in self._records and hasattr(getattr(scheduler, "optimizer", None), "param_groups"):
            tracer = self._tracer
            kind, horizon = _layout(scheduler)
            record = self._records[scheduler] = Scheduler(
                name=type(scheduler).__name__,
                site=tracer.site(),
                parameter=next(map(id, parameters_of(scheduler.optimizer)), 0),
                kind=kind,
                horizon=horizon,
                built_per_batch=built_per_batch,
                knows_loader_length=self._loaders.length_was_asked,
            )
            tracer.emit(SchedulerMade(record.site, record))
        return self._records.get(scheduler)

    def _step(self, original: Callable[..., Any], scheduler: Any, /, *args: Any, **kwargs: Any) -> Any:
        tracer = self._tracer
        record = None if self._depth else tracer.look(self._record, scheduler)
        if record is None:
            return original(scheduler, *args, **kwargs)
        before = tracer.look(rate_of, scheduler.optimizer) or 0.0
        try:
            return self._nested(partial(original, scheduler, *args, **kwargs))
        finally:
            after = tracer.look(rate_of, scheduler.optimizer) or 0.0
            positioned = record.kind != "plateau" and any(a is not None for a in (*args, *kwargs.values()))
            tracer.emit(SchedulerStep(tracer.site(), record, positioned, before, after))


def _layout(scheduler: Any) -> tuple[_Kind, Callable[[], int | None]]:
    if type(scheduler) is lr.LambdaLR:
        return "other", cache(partial(_probe, scheduler.lr_lambdas[0]))
    kind: _Kind = "other"
    steps = None
    if isinstance(scheduler, lr.OneCycleLR):
        kind, steps = "cycle", scheduler.total_steps
    elif isinstance(scheduler, lr.CyclicLR):
        kind, steps = "cycle", int(scheduler.total_size)
    elif type(scheduler) is lr.CosineAnnealingLR:
        kind, steps = "finite", int(scheduler.T_max)
    elif type(scheduler) is lr.PolynomialLR or (type(scheduler) is lr.LinearLR and scheduler.end_factor == 0):
        kind, steps = "finite", int(scheduler.total_iters)
    elif type(scheduler) is lr.LinearLR:
        steps = int(scheduler.total_iters)
    elif type(scheduler) is lr.StepLR:
        kind, steps = "decay", int(scheduler.step_size)
    elif type(scheduler) is lr.MultiStepLR:
        kind, steps = "decay", int(max(scheduler.milestones, default=0))
    elif type(scheduler) is lr.ExponentialLR:
        kind, steps = "decay", 1
    elif isinstance(scheduler, lr.ReduceLROnPlateau):
        kind, steps = "plateau", scheduler.patience
    return kind, lambda: steps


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
