"""Switches the modes on, for this thread and the script's others, without changing what torch does."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ammeter.base.torch_private.interception import import_dynamo, no_dispatch_modes, no_function_modes
from ammeter.base.torch_private.observing import lift
from ammeter.base.torch_private.scripting import TRACING_ENTRIES, keep_torchscript_working
from ammeter.dataflow.modes import CallMode, KnownWeights, OperationMode
from ammeter.dataflow.tracer import Tracer


class Modes:
    """Make it once all subscribers are there. `on_new_thread` returns what such a thread runs first."""

    def __init__(
        self, tracer: Tracer, weights: KnownWeights, on_new_thread: Callable[[], Callable[[], None]]
    ) -> None:
        import_dynamo()
        self._tracer, self._weights, self._on_new_thread = tracer, weights, on_new_thread
        self._calls, self.operations = CallMode(tracer), OperationMode(tracer, weights)
        patches = tracer.patches
        keep_torchscript_working(patches)
        for owner, name in TRACING_ENTRIES:
            tracer.wrap(owner, name, self._unwatched)
        tracer.wrap(threading.Thread, "start", self._start_thread)
        tracer.wrap(torch.autograd.Function, "apply", self.operations.follow_function)
        tracer.wrap(torch.overrides, "has_torch_function", _ignoring_modes)
        tracer.wrap(torch.cuda, "set_sync_debug_mode", _allow_syncs)
        patches.set(torch.Tensor, "__new__", staticmethod(partial(_construct_subclass, torch.Tensor.__new__)))
        patches.enter_context(self._calls)
        patches.enter_context(self.operations)

    def pause(self, *, for_collectives_too: bool) -> Callable[[], None]:
        """Stop seeing this thread's operations, until the result is called."""
        thread = self._tracer.thread
        outer, thread.paused = thread.paused, True
        restore = lift(self._calls, self.operations if for_collectives_too else None)

        def resume() -> None:
            thread.paused = outer
            restore()

        return resume

    def _unwatched(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A traced pass is no training or evaluation, and what trackers compute would enter its graph."""
        self._tracer.active = False
        try:
            return original(*args, **kwargs)
        finally:
            self._tracer.active = True

    def _start_thread(self, original: Callable[..., None], thread: threading.Thread) -> None:
        """Modes are per thread. Follow the threads that the script starts, not a library's workers."""
        run, prepare = thread.run, self._on_new_thread()

        def watched_run() -> None:
            del thread.run
            prepare()
            with CallMode(self._tracer), OperationMode(self._tracer, self._weights):
                run()

        target = getattr(thread, "_target", None) or type(thread).run
        filename = getattr(getattr(target, "__code__", None), "co_filename", "<")
        if self._tracer.user.path(filename) or "concurrent" in filename or "parallel_apply" in filename:
            thread.run = watched_run  # type: ignore[method-assign]
        original(thread)


def _allow_syncs(original: Callable[..., None], debug_mode: object) -> None:
    """The rules read values, and torch cannot tell their syncs from the script's."""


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
