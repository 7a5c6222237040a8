"""The observer's hub: it carries events and hooks between trackers, and what they all need to know."""

import os
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

import numpy as np
import torch

from ammeter.base.patching import Patches
from ammeter.base.sites import OWN_ROOT, Site, UserCode
from ammeter.base.torch_private.interception import no_dispatch_modes, no_function_modes
from ammeter.observe.provenance import Origin
from ammeter.observe.records import Backward, Forward, LoaderPass, Model, Optimizer

E = TypeVar("E")
R = TypeVar("R")
# Frames of these packages only pass the user's call along.
PLUMBING = (OWN_ROOT, *(os.path.dirname(p.__file__ or "") + os.sep for p in (torch, np)), "<")
_PLUMBING_FILES = ("contextlib.py", "statistics.py")


@dataclass(slots=True)
class Operation:
    """One step of arithmetic on tensors, arrays or numbers, named as ATen names it."""

    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    origins: Sequence[Origin]  # one for each of `args`
    result: Any
    out: Origin
    in_place: bool = False


@dataclass(slots=True)
class FunctionCall:
    """A finished call of torch's Python API. A hook may replace the result."""

    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


@dataclass(frozen=True)
class LossGraph:
    """A backward pass that is about to run, for trackers. Nothing may keep it: it holds tensors."""

    backward: Backward
    roots: Sequence[torch.Tensor]
    leaves: Sequence[torch.Tensor]
    oldest_node: Any


class ThreadState(threading.local):
    def __init__(self) -> None:
        self.forward: Forward | None = None
        self.paused = False  # inside an optimizer's update
        self.calling_back = False  # inside a future's callback
        self.function = ""  # the watched torch function that is running
        self.numbers: dict[float, Origin] = {}  # its traced arguments, which reach ops as plain numbers


class Tracer:
    def __init__(self, user: UserCode, patches: Patches) -> None:
        self.user = user
        self.patches = patches
        self.active = True
        self.thread = ThreadState()
        self.failures: dict[str, str] = {}
        self.steps = 0
        self.source: LoaderPass | None = None  # the loader that gave the latest batch
        self.backward: Backward | None = None  # the pass that is running
        self.holders: dict[int, Optimizer] = {}  # by parameter identity
        self.operation_hooks: dict[str, list[Callable[[Operation], None]]] = defaultdict(list)
        self.function_hooks: dict[str, list[Callable[[FunctionCall], None]]] = defaultdict(list)
        self.backward_op_hook: Callable[[Any, str, Sequence[Any], dict[str, Any], Any], None] | None = None
        self.before_collective: Callable[[Any, Sequence[Any], dict[str, Any]], None] | None = None
        self._subscribers: dict[type, list[Callable[[Any], None]]] = defaultdict(list)
        self._loose_model = Model("the weights", frozenset(), has_modes=False)
        self._loose_forwards: dict[tuple[bool, bool], Forward] = {}

    def subscribe(self, kind: type[E], handler: Callable[[E], None]) -> None:
        self._subscribers[kind].append(handler)

    def emit(self, event: object) -> None:
        for kind in (type(event), object):
            for handler in self._subscribers[kind]:
                self.look(handler, event)

    def on_operations(self, names: Iterable[str], hook: Callable[[Operation], None]) -> None:
        for name in names:
            self.operation_hooks[name].append(hook)

    def on_functions(self, names: Iterable[str], hook: Callable[[FunctionCall], None]) -> None:
        for name in names:
            self.function_hooks[name].append(hook)

    def run_hooks(self, operation: Operation) -> None:
        for hook in self.operation_hooks.get(operation.name, ()):
            hook(operation)

    def wrap(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        """Patch for as long as the watch lasts, even if the script keeps a reference to the wrapper."""

        def while_active(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs) if self.active else original(*args, **kwargs)

        self.patches.wrap(owner, name, while_active)

    def look(self, work: Callable[..., R], *args: Any) -> R | None:
        """Run observer code unseen by any mode. A fault in it is recorded and never reaches the script."""
        try:
            with no_function_modes(), no_dispatch_modes():
                return work(*args)
        except Exception as error:
            self.fail(error)
            return None

    def fail(self, error: Exception) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        last = next(frame for frame in reversed(frames) if frame.filename.startswith(OWN_ROOT))
        place = f"{last.filename.removeprefix(OWN_ROOT)}:{last.lineno}"
        self.failures.setdefault(place, f"{type(error).__name__} in {place} at {self.site()}: {error}")

    def site(self) -> Site | None:
        return self.user.site() or (self.backward.site if self.backward else None)

    def called_by_user(self) -> bool:
        """Whether the script itself made this call, rather than a framework on its behalf."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            filename = frame.f_code.co_filename
            if self.user.path(filename):
                return True
            if not filename.startswith(PLUMBING) and not filename.endswith(_PLUMBING_FILES):
                return False
            frame = frame.f_back
        return False

    def loose_forward(self, with_grad: bool, is_trained: bool) -> Forward:
        """Stands for this step's use of weights outside any module: a penalty, or a functional model."""
        forward = self._loose_forwards.get((with_grad, is_trained))
        if forward is None or forward.step != self.steps:
            forward = Forward(self._loose_model, self.steps, with_grad, site=self.site())
            self._loose_forwards[with_grad, is_trained] = forward
            self._loose_model.latest_training_step = self.steps
        return forward
