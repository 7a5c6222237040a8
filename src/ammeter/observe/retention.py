"""Finds what keeps the autograd graphs of finished steps alive, and the line that hands them to it."""

import gc
import sys
from collections import deque
from collections.abc import Sized
from types import FrameType
from typing import Any
from weakref import WeakSet

import torch

from ammeter.base.sites import Site
from ammeter.observe.events import GraphsRetained
from ammeter.observe.provenance import origin_of
from ammeter.observe.records import Forward
from ammeter.observe.tracer import LossGraph, Operation, Tracer

_SUSPICIOUS = 3  # the previous step's loss is often still in a variable, and a GAN has two
_ENOUGH = 5


class _Sentinel:
    """Lives on a graph's oldest node, so dies with the graph."""

    def __init__(self, step: int, site: Site | None) -> None:
        self.step, self.site = step, site


class RetentionTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._sentinels: WeakSet[_Sentinel] = WeakSet()
        self._next_look = _SUSPICIOUS
        self._sum_site: Site | None = None
        self._container: _GrowthWatch | None = None
        self._searched = False
        tracer.subscribe(LossGraph, self._count)
        tracer.on_operations(["add"], self._note_sum)
        tracer.patches.callback(self._stop_watching)

    def _held_steps(self) -> int:
        """The most steps whose graphs, from one line's backward passes, are alive."""
        steps: dict[Site | None, set[int]] = {}
        for sentinel in list(self._sentinels):
            steps.setdefault(sentinel.site, set()).add(sentinel.step)
        return max(map(len, steps.values()), default=0)

    def _count(self, graph: LossGraph) -> None:
        if graph.oldest_node is None:
            return
        self._stop_watching(only_if_done=True)
        if self._held_steps() >= self._next_look:
            gc.collect()  # a graph that only a dead cycle holds is not retained
            held = self._held_steps()
            if held >= self._next_look:
                self._next_look = _ENOUGH if held < _ENOUGH else held * 2
                self._investigate(held, graph.backward.site)
            else:
                self._next_look += (
                    1  # a full collection is slow, so a script that makes cycles pays ever less often
                )
        sentinel = _Sentinel(self._tracer.steps, graph.backward.site)
        graph.oldest_node.metadata["ammeter"] = sentinel
        self._sentinels.add(sentinel)

    def _investigate(self, held: int, backward_site: Site | None) -> None:
        if self._sum_site is None and not self._searched:
            self._searched = True
            container = self._find_container()
            if container is not None:
                self._container = _GrowthWatch(self._tracer, container)
        if held < _ENOUGH:
            return
        if self._sum_site:
            self._tracer.emit(GraphsRetained(self._sum_site, held, "a running sum"))
        elif self._container:
            self._tracer.emit(
                GraphsRetained(self._container.site or backward_site, held, self._container.kind)
            )

    def _note_sum(self, operation: Operation) -> None:
        if not operation.out.differentiable or self._tracer.thread.forward or len(operation.args) < 2:
            return
        steps = set()
        for value, origin in zip(operation.args[:2], operation.origins[:2], strict=True):
            forward = origin.newest(Forward)
            if forward and getattr(value, "requires_grad", False):
                steps.add((forward.step, forward.site))
        if len(steps) == 2 and len({site for _, site in steps}) == 1 and self._sum_site is None:
            self._sum_site = self._tracer.site()

    def _find_container(self) -> Sized | None:
        """The list or dict that holds the most tensors of earlier steps, directly or inside its items."""
        everything = gc.get_objects()
        old = [t for t in everything if issubclass(type(t), torch.Tensor) and self._is_old(t)]
        found = {id(tensor) for tensor in old}
        containers = [c for c in everything if type(c) in (list, deque, dict, tuple) and c is not old]
        for _ in range(2):
            holding = [
                (sum(id(item) in found for item in _items(c)), c) for c in containers if 0 < len(c) < 4096
            ]
            growing = [
                (n, c) for n, c in holding if n >= _SUSPICIOUS and n >= len(c) / 2 and type(c) is not tuple
            ]
            if growing:
                best: Sized = max(growing, key=lambda pair: pair[0])[1]
                return best
            found = {id(c) for n, c in holding if n}
        return None

    def _is_old(self, tensor: torch.Tensor) -> bool:
        forward = origin_of(tensor).newest(Forward) if tensor.grad_fn is not None else None
        return forward is not None and forward.fed_backward

    def _stop_watching(self, only_if_done: bool = False) -> None:
        if self._container and (not only_if_done or self._container.is_done()):
            self._container.stop()


def _items(container: Any) -> Any:
    return list(container.values() if type(container) is dict else container)


class _GrowthWatch:
    """Traces the script's lines for a step or two, to see on which one a container grows."""

    def __init__(self, tracer: Tracer, container: Sized) -> None:
        self._tracer = tracer
        self.kind = f"a {type(container).__name__}"
        self.site: Site | None = None
        self._container: Sized | None = container
        self._length = len(container)
        self._last_step = tracer.steps + 4
        self._lines: dict[FrameType, int] = {}
        self._tracing = sys.gettrace() is None  # a debugger or a coverage tool comes first
        if self._tracing:
            frame: FrameType | None = sys._getframe()
            while frame is not None:
                if self._is_users(frame):
                    frame.f_trace, self._lines[frame] = self._on_line, frame.f_lineno
                frame = frame.f_back
            sys.settrace(self._on_call)

    def is_done(self) -> bool:
        return self.site is not None or self._tracer.steps > self._last_step

    def stop(self) -> None:
        if self._tracing:
            sys.settrace(None)
            for frame in self._lines:
                frame.f_trace = None
        self._tracing, self._container, self._lines = False, None, {}

    def _is_users(self, frame: FrameType) -> bool:
        return bool(self._tracer.user.path(frame.f_code.co_filename))

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_back is not None and frame.f_back in self._lines:
            self._look(frame.f_back)
        return self._on_line if self._is_users(frame) else None

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._look(frame)
        if event == "return":
            self._lines.pop(frame, None)
        elif self._tracing:
            self._lines[frame] = frame.f_lineno
        return self._on_line

    def _look(self, frame: FrameType) -> None:
        if self.site is None and self._container is not None and len(self._container) > self._length:
            line = self._lines.get(frame, frame.f_lineno)
            self.site = Site(self._tracer.user.path(frame.f_code.co_filename), line)
