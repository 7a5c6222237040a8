"""Says why the GPU was idle: each gap goes to the loader, a sync, the host's own work or launch overhead."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ammeter.profile.trace.intervals import Floats, Intervals
from ammeter.profile.trace.origins import NO_OP, Origins
from ammeter.profile.trace.reading import Ints, Role, Trace
from ammeter.profile.trace.timeline import NO_ROW, Timeline
from ammeter.profile.workload import Place, Wait

STALL_US = 2000  # no single op takes the host this long to launch
_NAMED_STALLS = 24  # naming one takes a pass over the whole trace
_SYNC = re.compile(r"(cuda|cu|hip)(Stream|Device|Event|Ctx)Synchronize|(cuda|hip)Memcpy$")


@dataclass(frozen=True)
class Idle:
    loader: Wait | None
    loader_workers: bool | None
    syncs: tuple[Wait, ...]
    stalls: tuple[Wait, ...]
    before: Floats  # launch overhead before each entry of the timeline
    launch_us: float


def explain_idle(trace: Trace, timeline: Timeline, origins: Origins) -> Idle:
    steps = max(timeline.steps, 1)
    gaps = Intervals.union(timeline.start, timeline.end).gaps(timeline.first, timeline.last)
    launching = np.unique(trace.lane[timeline.launch[timeline.launch != NO_ROW]])

    fetches = _on_threads(trace, timeline, trace.rows(Role.LOADER), launching)
    fetching = Intervals.union(trace.start[fetches], trace.end(fetches))
    for_input = fetching.overlap(gaps.start, gaps.end)
    loader = workers = None
    if len(fetches):
        longest = fetches[trace.duration[fetches].argmax()]
        workers = "MultiProcessing" in trace.labels[trace.label[longest]].name
        place = origins.table[origins.origin[longest]].place
        idle = float(for_input.sum()) / steps
        loader = Wait("DataLoader", place, len(fetches) / steps, fetching.length / steps, idle)

    left = (gaps.end - gaps.start - for_input).clip(0)
    is_stall = left >= STALL_US
    syncs, left = _charge_syncs(trace, timeline, origins, launching, gaps, left)
    stalls = _name_stalls(trace, gaps, np.where(is_stall, left, 0), launching, steps)
    short = np.where(is_stall, 0, left)
    following = np.searchsorted(timeline.start, gaps.end)
    before = np.bincount(following, short, len(timeline.rows) + 1)[:-1].astype(np.float64)
    return Idle(loader, workers, syncs, stalls, before, float(short.sum()) / steps)


def _on_threads(trace: Trace, timeline: Timeline, rows: Ints, launching: Ints) -> Ints:
    """A prefetching or watchdog thread may wait as long as it likes."""
    rows = rows[timeline.in_steps(trace.start[rows])]
    if len(launching):
        rows = rows[np.isin(trace.lane[rows], launching)]
    return rows[np.argsort(trace.start[rows], kind="stable")]


def _charge_syncs(
    trace: Trace, timeline: Timeline, origins: Origins, launching: Ints, gaps: Intervals, idle: Floats
) -> tuple[tuple[Wait, ...], Floats]:
    """A sync costs the lead that the host gave up in it, as far as the GPU then idles for want of it."""
    calls = trace.rows(Role.RUNTIME)
    is_explicit = np.zeros(len(trace.start), dtype=bool)
    is_explicit[calls[trace.named(calls, _SYNC.match)]] = True
    # A copy to or from pageable memory may block too, whatever the call is named.
    pageable = timeline.is_transfer & trace.named(timeline.rows, lambda name: "Pageable" in name)
    blocking = np.union1d(
        np.flatnonzero(is_explicit), timeline.launch[pageable & (timeline.launch != NO_ROW)]
    )
    blocking = _on_threads(trace, timeline, blocking, launching)
    if not len(blocking):
        return (), idle

    working = Intervals.union(timeline.start[~timeline.is_transfer], timeline.end[~timeline.is_transfer])
    blocked = working.overlap(trace.start[blocking], trace.end(blocking))
    syncs_before = np.searchsorted(trace.start[blocking], gaps.end)
    idle_after = np.bincount(syncs_before, idle, len(blocking) + 1)
    explained = np.zeros(len(idle_after))
    lead = 0.0
    for index, given_up in enumerate(blocked.tolist(), start=1):
        explained[index] = min(lead + given_up, idle_after[index])
        lead += given_up - explained[index]

    totals: dict[tuple[str, Place], Floats] = defaultdict(lambda: np.zeros(2))
    for row, time in zip(blocking.tolist(), blocked.tolist(), strict=True):
        origin = origins.table[origins.origin[row]]
        what = trace.labels[trace.label[row] if origin.op == NO_OP else origin.op].name
        totals[what, origin.place] += (is_explicit[row], time)
    steps = max(timeline.steps, 1)
    cost = float(explained.sum() / max(blocked.sum(), 1e-9))
    syncs = tuple(
        Wait(what, place, float(count) / steps, float(time) / steps, float(time) * cost / steps)
        for (what, place), (count, time) in totals.items()
    )
    return syncs, idle * (1 - explained / idle_after.clip(1e-9))[syncs_before]


def _name_stalls(
    trace: Trace, gaps: Intervals, idle: Floats, launching: Ints, steps: int
) -> tuple[Wait, ...]:
    """Names the longest stalls after the innermost event that covers most of each."""
    stalls = np.argsort(-idle)[: np.count_nonzero(idle)]
    if not len(stalls):
        return ()
    is_candidate = (trace.role <= Role.RUNTIME) & (trace.role != Role.STEP) & (trace.duration >= STALL_US / 2)
    rows = np.flatnonzero(is_candidate & np.isin(trace.lane, launching))
    rows = rows[np.argsort(trace.duration[rows], kind="stable")]
    start, end = trace.start[rows], trace.end(rows)
    times: dict[tuple[str, Place], list[float]] = defaultdict(list)
    for gap in stalls[:_NAMED_STALLS]:
        first, last = gaps.start[gap], gaps.end[gap]
        covering = rows[end.clip(first, last) - start.clip(first, last) > (last - first) / 2]
        labels = [trace.labels[label] for label in trace.label[covering]]
        site = next((label.site for label in labels if label.site), None)
        module = next((label.name for label in labels if label.role == Role.MODULE), None)
        times[labels[0].name if labels else "", Place(site, module)].append(float(idle[gap]))
    if len(stalls) > _NAMED_STALLS:
        times["", Place()] += idle[stalls[_NAMED_STALLS:]].tolist()
    return tuple(
        Wait(what, place, len(each) / steps, sum(each) / steps, sum(each) / steps)
        for (what, place), each in times.items()
    )
