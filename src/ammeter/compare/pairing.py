"""Makes the two runs that are compared, and settles which of two GPUs the other is held against."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ammeter.compare.judging import distances
from ammeter.compare.runs import Incomparable, Nudge, Run, Runner, Trial
from ammeter.compare.values import damage
from ammeter.hardware.formats import FP32
from ammeter.hardware.gpus import GPUS

_MOST_PINNED = 4
_SAME_START = 0.02  # rounding to 16 bits moves weights and inputs less than this
_CLEARLY = 2  # times further from float32


class Pair:
    """A subject, which is judged and cured, and its reference: float32 or a GPU."""

    subject: Run
    reference: Run
    usable: int  # passes before the reference itself breaks down
    curve_length: int  # passes before the weights are pinned to the reference's

    def __init__(
        self, runner: Runner, announce: Callable[[str], None], passes: int, gpu: str, baseline: str
    ) -> None:
        self._runner, self._announce, self.gpu, self.baseline = runner, announce, gpu, baseline
        self._subject_trial = Trial(gpu, passes)
        self._against_fp32 = baseline == FP32.name
        self._reference_trial = (
            _in_float32(Trial(gpu, passes)) if self._against_fp32 else Trial(baseline, passes)
        )
        self._spoken = "the reference" if self._against_fp32 else f"the {baseline}"
        self._replayed: frozenset[int] = frozenset()
        self.is_less_exact = False  # the subject is known to be, of two GPUs
        self.notes: list[str] = []

    @cached_property
    def first(self) -> Run:
        """The reference's first run, which measures nothing."""
        self._announce(self._spoken)
        return self._runner(self._reference_trial)

    def measure(self) -> "Pair":
        self.reference, self.usable, self.curve_length = self._settle_reference()
        self.subject = self.run_subject(troubled=frozenset())
        if cause := _different_start(self.subject, self.reference, _SAME_START):
            raise Incomparable(f"The two runs are not the same experiment: they differ in {cause}.")
        return self

    def look_closer(self, index: int) -> None:
        """Have the subject's own errors cover this pass too."""
        if self._replayed and index not in self._replayed:
            self.subject = self.run_subject(troubled=frozenset([index]))

    def run_subject(self, troubled: frozenset[int] | None = None, **changes: Any) -> Run:
        """With `troubled`, own errors are measured in those passes and the usual ones."""
        replayed = self._replayed | troubled if troubled is not None and self._replayed else frozenset()
        trial = replace(self._subject_trial, replayed=replayed, **changes)
        self._announce(f"the {self.gpu}{_describe_changes(trial)}")
        return self._runner(trial)

    def run_nudged(self, fraction_bits: int, seed: int) -> Run:
        self._announce(f"{self._spoken}, with the last bit of each weight changed")
        return self._runner(replace(self._reference_trial, nudge=Nudge(fraction_bits, seed)))

    def excesses(self) -> tuple[float, float]:
        """The most by which the subject is further from float32 than the reference is, and the reverse."""
        if not any(distances(self.subject, self.reference, self.curve_length).values()):
            return 0.0, 0.0
        self._announce("float32, to see which GPU is the less exact")
        exact = self._runner(_in_float32(self._reference_trial))
        ours, theirs = (distances(run, exact, self.curve_length) for run in (self.subject, self.reference))
        gaps = [0.0, *(ours[key] - theirs[key] for key in ours if key in theirs)]
        return max(gaps), -min(gaps)

    def _settle_reference(self) -> tuple[Run, int, int]:
        """Run the reference to learn its length, then again to measure it. The two must agree."""
        first = self.first
        if not first.passes:
            raise Incomparable(
                f"The reference run never reached a backward pass. {first.failure or ''}".strip()
            )
        if first.failure:
            self.notes.append(f"Only the passes before the reference run ended are compared. {first.failure}")
        broken = first.first_non_finite
        usable = len(first.passes) if broken is None else broken
        passes = len(first.passes) if broken is None else broken + 1

        # Gradients are comparable only from the same weights: in the first pass, and in the last ones, which
        # every run starts from the reference's weights.
        last = _last_round([each.site for each in first.passes[:usable]])
        sampled = self._replayed = last | {0}
        trial = replace(self._reference_trial, passes=passes, sampled=sampled)
        self._announce(f"{self._spoken} again, to see that it repeats itself")
        second = self._runner(replace(trial, saved=last, replayed=sampled))
        if (cause := _unrepeated(first, second, passes)) and not _different_start(first, second, 0):
            self._replayed = frozenset()
            second = self._runner(replace(trial, saved=last))
            if not (cause := _unrepeated(first, second, passes)):
                self.notes.append(
                    "Own errors are not measured: calling a module twice changes this training."
                )
        if cause:
            raise Incomparable(
                f"This training does not repeat itself: two identical runs differ in {cause}. "
                "The generators of Python, NumPy and torch were seeded, so look for a seed taken from the "
                "clock, os.urandom, a draw before torch is imported, or threads that race."
            )
        self._reference_trial = replace(trial, pinned=second.weights)
        self._subject_trial = replace(
            self._subject_trial, passes=passes, sampled=sampled, pinned=second.weights
        )
        return second, usable, min(last, default=usable)


def steadier_pair(pair_of: Callable[[str, str], Pair], gpus: tuple[str, str]) -> Pair:
    """With the GPU that is nearer to float32 as the reference, since a faulty one's noise is not chance.

    The order of `gpus` plays no part.
    """
    # The one with fewer formats to round to is the likelier, and a right guess saves runs.
    guess, other = sorted(gpus, key=lambda name: (len(GPUS[name].formats), name))
    pair, swapped = pair_of(other, guess), pair_of(guess, other)
    if _breaks_at(pair.first) < math.inf and _breaks_at(swapped.first) > _breaks_at(pair.first):
        swapped.is_less_exact = True
        return swapped.measure()
    if _breaks_at(pair.measure().subject) < pair.usable:
        pair.is_less_exact = True
        return pair
    ours, theirs = pair.excesses()
    chosen = swapped.measure() if theirs > ours else pair
    chosen.is_less_exact = max(ours, theirs) > _CLEARLY * min(ours, theirs)
    return chosen


def _breaks_at(run: Run) -> float:
    if run.first_non_finite is not None:
        return run.first_non_finite
    return len(run.passes) if run.failed and not (run.timed_out and run.passes) else math.inf


def _in_float32(trial: Trial) -> Trial:
    return replace(trial, instead_of_16_bits=FP32.name, tf32=False)


def _last_round(sites: list[str]) -> frozenset[int]:
    """A late pass for each loss. They go in the script's order, since one loss may use another's forward."""
    order = list(dict.fromkeys(sites))[:_MOST_PINNED]
    latest = len(sites) - len(order)
    starts = range(latest, max(len(order), latest - 2 * _MOST_PINNED), -1)
    if not starts:
        return frozenset()
    start = next((start for start in starts if sites[start : start + len(order)] == order), latest)
    return frozenset(range(start, start + len(order)))


def _describe_changes(trial: Trial) -> str:
    if trial.keep_fp32:
        return f", keeping {len(trial.keep_fp32)} in float32"
    if trial.master_weights:
        return ", with float32 master weights"
    if trial.loss_scale:
        return ", with another loss scale"
    return ", in bfloat16" if trial.instead_of_16_bits else "" if trial.tf32 else ", without TF32"


def _different_start(run: Run, other: Run, tolerance: float) -> str | None:
    for what in (what for what in run.start if what in other.start):
        ours, theirs = run.start[what], other.start[what]
        found = damage(ours, theirs)
        if ours.shape != theirs.shape or (found and not found.overflow and found.error > tolerance):
            return what
    return None


def _unrepeated(first: Run, second: Run, passes: int) -> str | None:
    if cause := _different_start(first, second, 0):
        return cause
    if len(second.passes) < passes:
        return "their number of passes"
    ours, theirs = ([each.loss for each in run.passes[:passes]] for run in (first, second))
    same = np.isclose(ours, theirs, rtol=1e-6, atol=0, equal_nan=True)
    return None if same.all() else f"the loss of pass {same.argmin() + 1}"
