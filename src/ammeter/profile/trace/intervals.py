"""Sets of moments on one clock, as sorted arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Intervals:
    """Disjoint and in order. Build one with `union`."""

    start: Floats
    end: Floats

    @classmethod
    def union(cls, start: Floats, end: Floats) -> "Intervals":
        order = np.argsort(start, kind="stable")
        order = order[end[order] > start[order]]
        if not len(order):
            return cls(np.empty(0), np.empty(0))
        start, reach = start[order], np.maximum.accumulate(end[order])
        apart = start[1:] > reach[:-1]
        return cls(start[np.r_[True, apart]], reach[np.r_[apart, True]])

    @property
    def length(self) -> float:
        return float((self.end - self.start).sum())

    def gaps(self, first: float, last: float) -> "Intervals":
        """What lies between `first` and `last` and outside this set."""
        start, end = np.r_[first, self.end].clip(first, last), np.r_[self.start, last].clip(first, last)
        return Intervals(start[end > start], end[end > start])

    def overlap(self, start: Floats, end: Floats) -> Floats:
        """How much of each given interval lies in this set."""
        return self._before(end) - self._before(start)

    def _before(self, moments: Floats) -> Floats:
        if not len(self.start):
            return np.zeros(len(moments))
        lengths = self.end - self.start
        index = (np.searchsorted(self.start, moments, side="right") - 1).clip(0)
        within: Floats = (moments - self.start[index]).clip(0, lengths[index])
        earlier: Floats = (lengths.cumsum() - lengths)[index]
        return earlier + within


def shared_time(start: Floats, end: Floats, unless: Intervals | None = None) -> Floats:
    """Each interval's part of the wall clock: those that overlap split it, and `unless` takes all."""
    edges = np.unique(np.r_[start, end])
    first, last = np.searchsorted(edges, start), np.searchsorted(edges, end)
    running = (np.bincount(first, minlength=len(edges)) - np.bincount(last, minlength=len(edges))).cumsum()
    free = np.diff(edges)
    if unless is not None:
        free = (free - unless.overlap(edges[:-1], edges[1:])).clip(0)
    elapsed: Floats = np.r_[0, (free / running[:-1].clip(1)).cumsum()]
    return elapsed[last] - elapsed[first]
