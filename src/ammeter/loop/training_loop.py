"""The one owner of the training loop. `check`, the pacing, `compare` and `profile` subscribe to it."""

import traceback
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ammeter.base.patching import Patches
from ammeter.base.sites import OWN_ROOT, UserCode
from ammeter.base.torch_private.interception import accept_ctc_lengths_on_the_host
from ammeter.dataflow.switching import Modes
from ammeter.dataflow.tracer import Tracer
from ammeter.dataflow.values import tensors_in
from ammeter.loop.autocasting import Autocasting
from ammeter.loop.backwards import Backwards
from ammeter.loop.batches import Batches
from ammeter.loop.checkpoints import Checkpoints
from ammeter.loop.clips import Clips
from ammeter.loop.collectives import Collectives
from ammeter.loop.evaluations import Evaluations
from ammeter.loop.events import Crashed, StageBegan
from ammeter.loop.forwards import Forwards
from ammeter.loop.frameworks import Frameworks
from ammeter.loop.gradients import Gradients
from ammeter.loop.hand_updates import HandUpdates
from ammeter.loop.lengths import LoaderLengths
from ammeter.loop.lockstep import Lockstep
from ammeter.loop.readouts import Readouts
from ammeter.loop.scalers import Scalers
from ammeter.loop.schedulers import Schedulers
from ammeter.loop.settled import Settled
from ammeter.loop.tracker import Tracker
from ammeter.loop.updates import Updates
from ammeter.loop.weights import Weights
from ammeter.virtual.device.places import thread

T = TypeVar("T", bound=Tracker)
_MOST_LATER_STAGES = 3


class Loop(Patches):
    """Follows this process's batches and updates until it is closed, at next to no cost.

    `trace` adds forward and backward passes, gradients and the origin of every value.
    """

    def __init__(self, user: UserCode) -> None:
        super().__init__()
        self.tracer = Tracer(user, self)
        self.steps = 0  # updates of all optimizers, skipped ones included
        self.stage = 0  # a script may train one model after another, or one in several ways
        self._stage_began = 0
        self.watches_closely = True  # every operation of this step is seen
        self.is_fast_forwarding = False  # blocks of the model are left out of this step
        self.may_experiment = False  # a subscriber may spend time and memory on branches of the run
        self.has_values = True  # false in the shapes pass
        self.modes: Modes | None = None
        self._trackers: dict[type, Any] = {}
        self._lockstep: Lockstep | None = None
        self.weights = self.use(Weights)
        self.batches = self.use(Batches)
        self.updates = self.use(Updates)
        self.use(HandUpdates)
        accept_ctc_lengths_on_the_host(self)

    @property
    def uses_gpu(self) -> bool:
        return thread.is_virtual or torch.cuda.is_initialized()

    @property
    def stage_steps(self) -> int:
        """The updates since this stage began."""
        return self.steps - self._stage_began

    def begin_stage(self) -> None:
        """Only a few times, since some scripts make an optimizer for every batch."""
        if self.stage_steps and self.stage < _MOST_LATER_STAGES:
            self.stage, self._stage_began = self.stage + 1, self.steps
            self.tracer.emit(StageBegan())

    def use(self, kind: type[T]) -> T:
        """The one tracker of this kind, made if need be."""
        if kind not in self._trackers:
            self._trackers[kind] = kind(self)
            self.tracer.subscribe(self._trackers[kind])
        tracker: T = self._trackers[kind]
        return tracker

    def trace(self, subscribers: Iterable[type[Tracker]], *, lockstep: bool) -> None:
        """Once. With `lockstep`, ranks agree on each collective first, so every rank must be traced."""
        self.forwards = self.use(Forwards)
        self.evaluations = self.use(Evaluations)
        self.autocast = self.use(Autocasting)
        self.gradients = self.use(Gradients)
        self.backwards = self.use(Backwards)
        self.readouts = self.use(Readouts)
        self.checkpoints = self.use(Checkpoints)
        self.frameworks = self.use(Frameworks)
        self.settled = self.use(Settled)
        for kind in (Clips, Scalers, Schedulers, LoaderLengths):
            self.use(kind)
        if dist.is_available():
            self._lockstep = self.use(Collectives).lockstep = self.use(Lockstep) if lockstep else None
        for subscriber in subscribers:
            self.use(subscriber)
        self.modes = Modes(self.tracer, self.weights, self.forwards.share_with_new_thread)
        self.callback(self.updates.forget_failed_step)

    def end(self, error: BaseException | None) -> None:
        """The script is over: it ran to its end (None), was cut short (`StopRun`), or raised `error`."""
        self.updates.forget_failed_step()
        self.autocast.flush()
        parted = self._lockstep is not None and self._lockstep.has_stopped
        if isinstance(error, Exception | SystemExit) and not parted:
            site = self.tracer.user.site_of(error) or self.tracer.site()
            self.tracer.emit(Crashed(site, type(error).__name__, str(error), _operands_of(error)))
        if self._lockstep:
            self._lockstep.end(finished=error is None)


def _operands_of(error: BaseException) -> list[torch.Tensor]:
    """The tensors in the innermost function that is not ammeter's, and in ammeter's within it."""
    operands: list[torch.Tensor] = []
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_locals is not frame.f_globals:
            operands += tensors_in(list(frame.f_locals.values()), 2)
        if operands and not frame.f_code.co_filename.startswith(OWN_ROOT):
            break
    return operands
