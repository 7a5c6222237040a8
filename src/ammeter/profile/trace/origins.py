"""Finds the op, the module and the user's line behind each call of CUDA, from how events nest."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ammeter.profile.signatures import is_product
from ammeter.profile.trace.reading import NO_LINK, Ints, Role, Trace
from ammeter.profile.workload import Place

NO_OP = -1
_BLOCK = 2**16
_CACHE_SIZE = 2**17
# Wrappers that say more than the `copy_` or `_local_scalar_dense` inside them.
_TELLING_OPS = frozenset({"aten::_to_copy", "aten::item", "aten::is_nonzero", "aten::nonzero"})
_CONVERSIONS = frozenset({"aten::to", "aten::_to_copy"})


class Origin(NamedTuple):
    place: Place = Place()
    op: int = NO_OP  # a label
    settled: bool = False  # ops further in are parts of `op`
    backward: bool = False
    converting: bool = False
    annotation: str | None = None


@dataclass(frozen=True)
class Origins:
    table: list[Origin]
    origin: Ints  # for each row of the trace; filled for calls of CUDA and for loaders
    call: Ints  # the row of the op that made that call


def find_origins(trace: Trace) -> Origins:
    """One sweep in time order, with a stack of open events for each thread."""
    numbers: dict[Origin, int] = {Origin(): 0}
    origin_of_row = np.zeros(len(trace.start), dtype=np.int64)
    call_of_row = np.arange(len(trace.start))
    stacks: dict[int, list[tuple[float, Origin, int]]] = defaultdict(lambda: [(np.inf, Origin(), NO_OP)])
    entered: dict[tuple[Origin, int], tuple[Origin, bool]] = {}
    forward_places: dict[int, Place] = {}
    runtime, loader, backward = int(Role.RUNTIME), int(Role.LOADER), int(Role.BACKWARD)

    for row, start, duration, label, role, lane, link in _in_time_order(trace):
        stack = stacks[lane]
        # Clocks are coarse, so an event belongs to the parent that holds its middle.
        middle = start + duration / 2
        while stack[-1][0] < middle:
            stack.pop()
        _, origin, call = stack[-1]
        if role != runtime:
            if (known := entered.get((origin, label))) is None:
                if len(entered) > _CACHE_SIZE:
                    entered.clear()
                known = entered[origin, label] = _enter(origin, label, trace)
            origin, is_new_call = known
            if is_new_call:
                call = row
            if link != NO_LINK and role == backward:
                origin = origin._replace(place=forward_places.get(link, origin.place))
            elif link != NO_LINK and not origin.backward:
                forward_places[link] = origin.place
            stack.append((start + duration, origin, call))
        if role in (runtime, loader):
            origin_of_row[row] = numbers.setdefault(origin, len(numbers))
            if call != NO_OP:
                call_of_row[row] = call
    return Origins(list(numbers), origin_of_row, call_of_row)


def _in_time_order(trace: Trace) -> Iterator[tuple[int, float, float, int, int, int, int]]:
    # A step begins inside the call that ends the one before, so it does not nest.
    rows = np.flatnonzero((trace.role <= Role.RUNTIME) & (trace.role != Role.STEP))
    is_runtime = trace.role[rows] == Role.RUNTIME
    rows = rows[np.lexsort((is_runtime, -trace.duration[rows], trace.start[rows]))]
    columns = (trace.start, trace.duration, trace.label, trace.role, trace.lane, trace.link)
    for first in range(0, len(rows), _BLOCK):
        block = rows[first : first + _BLOCK]
        yield from zip(block.tolist(), *(column[block].tolist() for column in columns), strict=True)


def _enter(outer: Origin, label: int, trace: Trace) -> tuple[Origin, bool]:
    """The origin inside an event, and whether the event is an op that counts as a call of its own."""
    role, name, site, _ = trace.labels[label]
    place, op, settled, backward, converting, annotation = outer
    if site:
        place = Place(site, place.module)
    is_call = role == Role.OP and not settled
    if is_call:
        op, settled = label, name in _TELLING_OPS or is_product(name.removeprefix("aten::"))
        converting = converting or name in _CONVERSIONS
    elif role == Role.MODULE:
        place = Place(place.site, name)
    elif role == Role.BACKWARD:
        backward = True
    elif role == Role.ANNOTATION:
        annotation = name
    return Origin(place, op, settled, backward, converting, annotation), is_call
