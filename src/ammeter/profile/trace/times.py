"""Finds the events whose times cannot be true, such as the zero that stands for a lost timestamp."""

import numpy as np
from numpy.typing import NDArray

from ammeter.profile.trace.intervals import Floats

_LATEST_US = 2.0**62
_LONGEST_SILENCE_US = 3600e6  # no profiled run begins nothing for this long
_CLOCK_SKEW_US = 1e6  # the host's clock and the GPU's disagree by far less


def in_the_run(start: Floats, duration: Floats) -> NDArray[np.bool_]:
    """The run is the stretch, between silences, that holds the most distinct starts."""
    finite = (np.abs(start) < _LATEST_US) & (duration < _LATEST_US)
    moments = np.unique(start[finite])
    if not len(moments):
        return finite
    run = max(np.split(moments, np.flatnonzero(np.diff(moments) > _LONGEST_SILENCE_US) + 1), key=len)
    inside: NDArray[np.bool_] = finite & (start >= run[0]) & (start <= run[-1])
    inside[inside] = start[inside] + duration[inside] <= run[-1] + _LONGEST_SILENCE_US
    return inside


def before_launch(
    start: Floats, link: NDArray[np.int64], launch_start: Floats, launch_link: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Which of the GPU's events begin well before the earliest call that may have launched them."""
    if not len(launch_link):
        return np.zeros(len(start), dtype=bool)
    order = np.lexsort((launch_start, launch_link))
    launch = order[np.searchsorted(launch_link[order], link).clip(max=len(order) - 1)]
    early: NDArray[np.bool_] = (launch_link[launch] == link) & (start < launch_start[launch] - _CLOCK_SKEW_US)
    return early
