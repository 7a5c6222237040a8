"""Places the GPU's work inside the profiled steps, and joins each piece to the call that launched it."""

import re
from dataclasses import dataclass

import numpy as np

from ammeter.profile.trace.intervals import Floats, Intervals, shared_time
from ammeter.profile.trace.kernel_names import kind_of
from ammeter.profile.trace.reading import NO_LINK, Ints, Mask, Role, Trace
from ammeter.profile.workload import Kind

NO_ROW = -1
_LEAVES_DEVICE = re.compile("HtoD|DtoH|PtoP|HtoH")


@dataclass(frozen=True)
class Timeline:
    """The arrays have one entry for each kernel, copy or fill in the window, in order of start."""

    first: float
    last: float
    steps: int
    host_first: float  # the steps as the host saw them; the GPU runs behind
    host_last: float
    rows: Ints
    launch: Ints  # a row, or NO_ROW
    start: Floats
    end: Floats
    wall: Floats  # adds up to the time that the GPU is busy
    is_transfer: Mask

    def in_steps(self, moments: Floats) -> Mask:
        return (moments >= self.host_first) & (moments <= self.host_last)


def build_timeline(trace: Trace) -> Timeline:
    rows = trace.rows(Role.KERNEL, Role.COPY, Role.FILL)
    rows = rows[np.argsort(trace.start[rows], kind="stable")]
    launch = _launches(trace, rows)
    start, end = trace.start[rows], trace.end(rows)
    asked = np.where(launch == NO_ROW, start, trace.start[launch])

    step_rows = trace.rows(Role.STEP)
    steps = _whole_steps(trace, step_rows, asked)
    if len(steps):
        host_first, host_last = float(trace.start[steps].min()), float(trace.end(steps).max())
    else:
        active = np.r_[rows, launch[launch != NO_ROW], trace.rows(Role.LOADER)]
        active = active if len(rows) else np.arange(len(trace.start))
        host_first, host_last = float(trace.start[active].min()), float(trace.end(active).max())

    # The GPU ends the last step after the host, and began the first as late: the window moves with it.
    ours = (asked >= host_first) & (asked <= host_last)
    last = float(end[ours].max(initial=host_last))
    first = float(start[ours].min(initial=last - (host_last - host_first)))
    inside = (end >= first) & (start <= last)
    rows, launch = rows[inside], launch[inside]
    start, end = start[inside].clip(first, last), end[inside].clip(first, last)

    is_transfer = (trace.role[rows] == Role.COPY) & trace.named(rows, _LEAVES_DEVICE.search)
    is_communication = trace.named(rows, lambda name: kind_of(name) is Kind.COMMUNICATION)
    wall = np.zeros(len(rows))
    counted = np.zeros(len(rows), dtype=bool)
    # Communication and transfers cost the step only the time in which nothing before them in this list runs.
    for group in (~is_transfer & ~is_communication, is_communication, is_transfer):
        wall[group] = shared_time(start[group], end[group], Intervals.union(start[counted], end[counted]))
        counted |= group
    count = len({trace.labels[label].name for label in trace.label[steps]})
    return Timeline(first, last, count, host_first, host_last, rows, launch, start, end, wall, is_transfer)


def _whole_steps(trace: Trace, steps: Ints, asked: Floats) -> Ints:
    """Leaves out the stub of a step that begins when the loop's last `step()` meets the profiler's exit."""
    if len(steps) < 2:
        return steps
    latest = steps[trace.start[steps].argmax()]
    work = asked if len(asked) else trace.start[trace.rows(Role.OP)]
    return steps if (work >= trace.start[latest]).any() else steps[steps != latest]


def _launches(trace: Trace, rows: Ints) -> Ints:
    calls = trace.rows(Role.RUNTIME)
    calls = calls[trace.link[calls] != NO_LINK]
    if not len(calls):
        return np.full(len(rows), NO_ROW)
    calls = calls[np.argsort(trace.link[calls], kind="stable")]
    nearest = calls[np.searchsorted(trace.link[calls], trace.link[rows]).clip(max=len(calls) - 1)]
    return np.where(trace.link[nearest] == trace.link[rows], nearest, NO_ROW)
