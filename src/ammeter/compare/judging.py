"""Decides whether a run differs from the reference by more than chance would make it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np

from ammeter.compare.runs import Name, Run
from ammeter.compare.values import damage

# A difference counts only if it is both above its floor and well above what a last-bit change causes.
CURVE_FLOOR, GRADIENT_FLOOR = 0.03, 0.2
MARGIN = 5
_MEANINGLESS = 0.25  # a last bit moves some gradients further, such as a bias's before a batch norm
_FEWEST_WEIGHTS = 8  # fewer can agree or disagree by luck
_RUINED = 0.7  # no margin excuses a gradient this far off


class Symptom(NamedTuple):
    kind: str  # crash, loss, overflow, gradient or curve
    in_pass: int
    sentence: str


def curve_gap(run: Run, reference: Run, length: int) -> float:
    """The root-mean-square distance between the loss curves, over the reference's size; the worst loss's."""
    by_site = defaultdict(list)
    for actual, right in zip(run.passes[:length], reference.passes, strict=False):
        by_site[right.site].append((actual.loss - right.loss, right.loss))
    gaps = [0.0]
    for pairs in by_site.values():
        distance, size = (math.hypot(*column) for column in zip(*pairs, strict=True))
        gaps.append(distance / (size or 1.0) if math.isfinite(distance) else math.inf)
    return max(gaps)


def gradient_errors(run: Run, reference: Run) -> dict[tuple[Name, int], float]:
    """By module and pass, the relative error of its weights' gradient."""
    errors = {}
    for name, record in reference.modules.items():
        actual = run.modules[name].weight_gradients if name in run.modules else {}
        for index, right in record.weight_gradients.items():
            comparable = index in actual and np.count_nonzero(right) >= _FEWEST_WEIGHTS
            if comparable and (found := damage(actual[index], right)):
                errors[name, index] = found.error
    return errors


@dataclass(frozen=True)
class Judge:
    reference: Run
    nudged: Sequence[Run]
    usable: int  # passes before the reference itself breaks down
    curve_length: int  # passes before the weights are pinned to the reference's

    @property
    def noise_gap(self) -> float:
        return max(curve_gap(run, self.reference, self.curve_length) for run in self.nudged)

    def gap(self, run: Run) -> float:
        return curve_gap(run, self.reference, self.curve_length)

    def symptom(self, run: Run, coarseness: float = 1) -> Symptom | None:
        """The gravest thing wrong with a run. `coarseness` is its format's last bit over the nudge's."""
        index = run.first_non_finite
        if index is not None and index < self.usable:
            if math.isfinite(run.passes[index].loss):
                return Symptom("overflow", index, f"the gradients of pass {index + 1} are not finite")
            return Symptom("loss", index, f"the loss of pass {index + 1} is {run.passes[index].loss}")
        if len(run.passes) < self.usable:
            reason = f" ({run.failure.rstrip('.')})" if run.failure else ""
            return Symptom("crash", len(run.passes), f"the run ends in pass {len(run.passes) + 1}{reason}")
        return self._wrong_gradients(run, coarseness) or self._parted_curves(run, coarseness)

    def _wrong_gradients(self, run: Run, coarseness: float) -> Symptom | None:
        noises = [gradient_errors(nudged, self.reference) for nudged in self.nudged]
        noise = {key: max(each.get(key, math.inf) for each in noises) for key in noises[0]}
        typical = median(noise.values()) if noise else 0.0
        wrong = {}
        for key, error in gradient_errors(run, self.reference).items():
            chance = max(noise.get(key, math.inf), typical)
            allowed = max(GRADIENT_FLOOR, MARGIN * chance, min(MARGIN * chance * coarseness, _RUINED))
            if chance < _MEANINGLESS and error > allowed:
                wrong[key] = error
        if not wrong:
            return None
        count, worst = len({name for name, _ in wrong}), max(wrong.values())
        size = f"up to {worst:.0%}" if worst < 10 else "more than ten times their size"
        sentence = (
            f"from the same weights, the gradients of {count} module{'s' * (count > 1)} are off by {size}"
        )
        return Symptom("gradient", min(index for _, index in wrong), sentence)

    def _parted_curves(self, run: Run, coarseness: float) -> Symptom | None:
        allowed = max(CURVE_FLOOR, MARGIN * coarseness * self.noise_gap)
        if self.gap(run) <= allowed:
            return None
        index = next(
            i for i in range(self.curve_length) if curve_gap(run, self.reference, i + 1) > allowed / 2
        )
        return Symptom("curve", index, f"the loss curves part at pass {index + 1}")
