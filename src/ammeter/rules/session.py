"""Runs every rule over one process's events."""

import inspect
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from types import TracebackType
from typing import Any
from weakref import WeakSet

import torch.distributed as dist

from ammeter.base.patching import Patches
from ammeter.base.sites import Site, UserCode
from ammeter.observe.events import Event, OptimizerStep
from ammeter.observe.observer import Observer
from ammeter.observe.records import LoaderPass
from ammeter.rules.catalog import RULES
from ammeter.rules.findings import Seen


class Session:
    """Watches this process while entered. With `lockstep`, every rank of a job must have a session."""

    def __init__(
        self, user: UserCode, listener: Callable[[Event], None] | None = None, *, lockstep: bool = True
    ) -> None:
        self._user, self._listener, self._lockstep = user, listener, lockstep
        self._rules = [rule() for rule in RULES.values()]
        self._patches = Patches()
        self._rank: int | None = None
        self._epochs: Counter[Site | None] = Counter()  # by loader: a step may draw on several
        self._training_passes: WeakSet[LoaderPass] = WeakSet()

    def __enter__(self) -> "Session":
        with Patches() as patches:
            self._observer = Observer(self._user, patches, self._lockstep)
            self._patches.push(patches.pop_all())
        tracer = self._observer.tracer
        for rule in self._rules:
            for _, method in inspect.getmembers(rule, lambda member: hasattr(member, "event")):
                tracer.subscribe(method.event, method)
        tracer.subscribe(OptimizerStep, self._count_epoch)
        tracer.subscribe(object, self._pass_on)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._patches.close()

    @property
    def seen(self) -> Seen:
        observer = self._observer
        return Seen(
            observer.tracer.steps,
            observer.optimizers.skipped_steps,
            max(self._epochs.values(), default=0),
            observer.forwards.evaluation_batches,
        )

    def note_write(self, path: str | os.PathLike[str]) -> None:
        self._observer.saves.note_write(path)

    def end(self, error: BaseException | None) -> None:
        """The script is over: it ran to its end (None), was cut short (`StopRun`), or raised `error`."""
        finished = error is None or (isinstance(error, SystemExit) and not error.code)
        for rule in self._rules:
            rule.finished = finished
        self._observer.end(None if finished else error)

    def snapshot(self) -> dict[str, Any]:
        """The rules' conclusions so far, as JSON data for `merge`."""
        tracer = self._observer.tracer
        claims = [claim for rule in self._rules for claim in tracer.look(rule.claims) or ()]
        shares = {rule.name: tracer.look(rule.share) for rule in self._rules}
        return {
            "rank": self._rank,
            "claims": [asdict(claim) for claim in claims],
            "shares": {name: share for name, share in shares.items() if share is not None},
            "exercised": [rule.name for rule in self._rules if rule.exercised],
            "seen": asdict(self.seen),
            "failures": list(tracer.failures.values()),
        }

    def _count_epoch(self, event: OptimizerStep) -> None:
        for source in (backward.source for backward in event.sources):
            if source and source.trained and source not in self._training_passes:
                self._training_passes.add(source)
                self._epochs[source.site] += 1

    def _pass_on(self, event: object) -> None:
        if self._rank is None and dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
            self._rank = dist.get_rank()
        if self._listener and isinstance(event, Event):
            self._listener(event)
