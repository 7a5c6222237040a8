"""Reads a trace of either schema into columns of numbers and one table of labels."""

import marshal
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ammeter.base.errors import UsageError
from ammeter.base.sites import Site
from ammeter.profile.trace.frames import MODULE_PREFIX, innermost_user_site, user_site
from ammeter.profile.trace.intervals import Floats
from ammeter.profile.trace.json_stream import stream_events
from ammeter.profile.trace.times import before_launch, in_the_run

MAX_EVENTS = 50_000_000
NO_LINK = -1
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Role(IntEnum):
    OP = 0
    BACKWARD = 1  # an autograd node
    ANNOTATION = 2
    STEP = 3
    LOADER = 4
    OPTIMIZER = 5
    FRAME = 6
    MODULE = 7
    RUNTIME = 8  # a call of CUDA
    KERNEL = 9
    COPY = 10
    FILL = 11


class Label(NamedTuple):
    role: Role
    name: str
    site: Site | None = None
    packed_inputs: bytes | None = None

    def inputs(self) -> Any:
        """Dimensions, types, values and strides as recorded. Few labels are asked, so they wait packed."""
        return marshal.loads(self.packed_inputs) if self.packed_inputs else (None, None, None, None)


@dataclass(frozen=True)
class Trace:
    """One row per event. Times are microseconds from the file's first event."""

    header: dict[str, Any]
    is_thinned: bool  # most of the run's events were taken out of the file
    mistimed: int  # events that were left out, since their times are impossible
    labels: list[Label]
    start: Floats
    duration: Floats
    label: Ints
    role: NDArray[np.int8]
    lane: Ints  # a host thread, or a GPU
    link: Ints  # joins a launch to its kernel, and a forward op to its autograd node

    def rows(self, *roles: Role) -> Ints:
        return np.flatnonzero(np.isin(self.role, roles))

    def end(self, rows: Ints) -> Floats:
        return self.start[rows] + self.duration[rows]

    def named(self, rows: Ints, test: Callable[[str], object]) -> Mask:
        """Which of these rows have a name that passes the test, asked once for each label."""
        labels, index = np.unique(self.label[rows], return_inverse=True)
        return np.array([bool(test(self.labels[label].name)) for label in labels], dtype=bool)[index]


_ROLES = {
    **dict.fromkeys(("cpu_op", "operator"), Role.OP),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime"), Role.RUNTIME),
    **dict.fromkeys(("gpu_memcpy", "memcpy"), Role.COPY),
    **dict.fromkeys(("gpu_memset", "memset"), Role.FILL),
    "user_annotation": Role.ANNOTATION,
    "python_function": Role.FRAME,
    "kernel": Role.KERNEL,
}
_PREFIXES = {
    "ProfilerStep#": Role.STEP,
    "enumerate(DataLoader)": Role.LOADER,
    "Optimizer.step#": Role.OPTIMIZER,
    MODULE_PREFIX: Role.MODULE,
}
# Half of all ops, and none of them launches anything.
_VIEWS = frozenset(
    f"aten::{name}"
    for name in (
        *("empty", "empty_like", "empty_strided", "as_strided", "view", "_unsafe_view", "t", "transpose"),
        *("permute", "expand", "select", "slice", "narrow", "unsqueeze", "squeeze", "detach", "resize_"),
    )
)
_HEADER_FIELDS = frozenset({"deviceProperties", "distributedInfo"})
_NO_ARGS: dict[str, Any] = {}
# The profiler numbers host ops in sequence, handing each thread a few hundred numbers at a time.
_THINNED_SPAN, _THINNED_DENSITY = 20_000, 0.05


def read_trace(path: Path) -> Trace:
    header: dict[str, Any] = {}
    columns = _Columns()
    for number, event in enumerate(stream_events(path, header, _HEADER_FIELDS), start=1):
        if number > MAX_EVENTS:
            raise UsageError(f"{path} has more than the limit of {MAX_EVENTS:,} events; record fewer steps")
        try:
            if event.get("ph") == "X":
                columns.add(event)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else "a field has the wrong type"
            raise UsageError(f"{path} is not a torch.profiler trace: in event {number:,}, {reason}") from None
    trace = columns.finish(header)
    if trace.mistimed and not len(trace.start):
        raise UsageError(f"{path} is damaged: every event's time is impossible, or not a finite number")
    if not len(trace.start):
        raise UsageError(f"{path} is not a torch.profiler trace, or an empty one: it has no ops or kernels")
    return trace


def holds_trace(path: Path) -> bool:
    """Looks no further than the first event."""
    try:
        return path.is_file() and "ph" in next(stream_events(path, {}, frozenset()), ())
    except (UsageError, TypeError):
        return False


def _identify(category: str, name: str) -> Label | None:
    """What an event is, or None for one that says nothing about the step."""
    role = _ROLES.get(category.lower())
    if role is None or name in _VIEWS:
        return None
    if role >= Role.RUNTIME:
        return Label(role, name)
    for prefix, special in _PREFIXES.items():
        if name.startswith(prefix):
            return Label(special, name.removeprefix(prefix))
    if name.startswith("nccl:"):  # the innermost and plainest name of a collective
        return Label(Role.OP, name)
    if role != Role.OP and (site := user_site(name)):
        return Label(Role.FRAME, name, site)
    if role == Role.FRAME:
        return None if name.startswith(("<", "torch/")) else Label(role, name)
    if name.startswith("autograd::engine") or name.rstrip("0123456789").endswith("Backward"):
        return Label(Role.BACKWARD if role == Role.OP else role, name)
    return Label(role, name)


class _Columns:
    def __init__(self) -> None:
        self._start, self._duration = array("d"), array("d")
        self._label, self._lane, self._link = array("q"), array("q"), array("q")
        self._op_numbers = array("q")
        self._labels: dict[tuple[Any, ...], int] = {}
        self._lanes: dict[tuple[Any, Any], int] = {}
        self._identify = lru_cache(2**16)(_identify)
        self._site = lru_cache(2**12)(innermost_user_site)

    def add(self, event: dict[str, Any]) -> None:
        label = self._identify(event.get("cat") or "", event.get("name") or "")
        if label is None:
            return
        args = event.get("args") or _NO_ARGS
        role, name, site, inputs = label
        if role >= Role.RUNTIME:
            link = args.get("correlation", NO_LINK)
        else:
            link = args.get("Sequence number", NO_LINK)
            if role is Role.OP and (number := args.get("External id")):
                self._op_numbers.append(int(number))
            if stack := args.get("Call stack"):
                site = self._site(stack)
            if role is Role.OP and (dims := args.get("Input Dims") or args.get("Input dims")):
                recorded = (
                    dims,
                    args.get("Input type"),
                    args.get("Concrete Inputs"),
                    args.get("Input Strides"),
                )
                inputs = marshal.dumps(recorded, 2)  # the last version to give equal values equal bytes
        lane = (event.get("pid"), str(event.get("tid")) if role <= Role.RUNTIME else None)
        self._start.append(float(event["ts"]))
        self._duration.append(float(event["dur"]))
        self._label.append(self._labels.setdefault((role, name, site, inputs), len(self._labels)))
        self._lane.append(self._lanes.setdefault(lane, len(self._lanes)))
        self._link.append(int(link))

    def finish(self, header: dict[str, Any]) -> Trace:
        labels = [Label(*fields) for fields in self._labels]
        role = np.array([each.role for each in labels], dtype=np.int8)[np.asarray(self._label)]
        start, duration = np.asarray(self._start), np.asarray(self._duration)
        duration.clip(0, out=duration)  # negative for an event still open at the end
        possible = _has_possible_time(start, duration, role, np.asarray(self._link))
        kept = slice(None) if possible.all() else possible  # a mask would copy every column
        start = start[kept]
        if len(start):
            start -= np.floor(start[0])  # microseconds since 1970 leave a float no room for fractions
        # Quartiles, so that a stray number does not count as a gap.
        low, high = np.percentile(self._op_numbers or [0], [25, 75])
        span = 2 * float(high - low)
        return Trace(
            header,
            span > _THINNED_SPAN and len(self._op_numbers) < _THINNED_DENSITY * span,
            len(possible) - len(start),
            labels,
            start=start,
            duration=duration[kept],
            label=np.asarray(self._label)[kept],
            role=role[kept],
            lane=np.asarray(self._lane)[kept],
            link=np.asarray(self._link)[kept],
        )


def _has_possible_time(start: Floats, duration: Floats, role: NDArray[np.int8], link: Ints) -> Mask:
    possible = in_the_run(start, duration)
    linked = possible & (link != NO_LINK)
    work, calls = linked & (role > Role.RUNTIME), linked & (role == Role.RUNTIME)
    possible[work] = ~before_launch(start[work], link[work], start[calls], link[calls])
    return possible
