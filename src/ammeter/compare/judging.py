"""Decides whether a run differs from the reference by more than chance would make it."""

import math
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import NamedTuple, TypeVar

import numpy as np

from ammeter.compare.runs import Name, Run, Values
from ammeter.compare.updates import Travel, shortest_travel
from ammeter.compare.values import damage

# A difference counts only if it is both above its floor and well above what a last-bit change causes.
CURVE_FLOOR, VALUE_FLOOR = 0.03, 0.2
MARGIN = 5
_NUDGES = 3  # one may be lucky, so this many are run before a finite difference counts
_MEANINGLESS = 0.25  # a last bit moves some gradients further, such as a bias's before a batch norm
_FEWEST_VALUES = 8  # fewer can agree or disagree by luck
_RUINED = 0.7  # no margin excuses a gradient this far off
_VANISHED = 0.1
_LOST = 0.5  # of the distance that the weights should move

SPOKEN = {"fp32": "float32", "tf32": "TF32", "fp16": "float16", "bf16": "bfloat16"}

_Key = tuple[Name, int]  # a module and a pass
_Finding = TypeVar("_Finding")


class Symptom(NamedTuple):
    kind: str  # crash, loss, overflow, gradient, output, updates or curve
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


class _Miss(NamedTuple):
    error: float  # relative to the reference's size
    size: float  # likewise


def _gradients(run: Run) -> dict[_Key, Values]:
    return {
        (name, i): each for name, record in run.modules.items() for i, each in record.weight_gradients.items()
    }


def _model_outputs(run: Run) -> dict[_Key, Values]:
    models = ((name, record) for name, record in run.modules.items() if not name.path)
    return {
        (name, i): each
        for name, record in models
        for (i, call), each in record.outputs.items()
        if not call and i < len(run.passes)  # what follows the last pass is an evaluation
    }


def _misses(actual: dict[_Key, Values], reference: dict[_Key, Values]) -> dict[_Key, _Miss]:
    misses = {}
    for key, right in reference.items():
        comparable = key in actual and np.count_nonzero(right) >= _FEWEST_VALUES
        if comparable and (found := damage(actual[key], right)):
            ours, theirs = (float(np.linalg.norm(each.astype(np.float64))) for each in (actual[key], right))
            misses[key] = _Miss(found.error, ours / theirs)
    return misses


def distances(run: Run, reference: Run, length: int) -> dict[object, float]:
    """Every relative error that a verdict rests on. Beyond 1, one is as wrong as another."""
    found: dict[object, float] = {"curve": curve_gap(run, reference, length)}
    for samples in (_gradients, _model_outputs):
        found |= {
            (samples, key): miss.error for key, miss in _misses(samples(run), samples(reference)).items()
        }
    return {key: min(error, 1.0) for key, error in found.items()}


class Judge:
    def __init__(self, reference: Run, nudge: Callable[[int], Run], usable: int, curve_length: int) -> None:
        """`nudge(seed)` reruns the reference with the last bit of each weight changed."""
        self.reference, self._nudge = reference, nudge
        self.usable = usable  # passes before the reference itself breaks down
        self.curve_length = curve_length  # passes before the weights are pinned to the reference's
        self.nudged = [nudge(0)]

    @property
    def noise_gap(self) -> float:
        return max(curve_gap(run, self.reference, self.curve_length) for run in self.nudged)

    def gap(self, run: Run) -> float:
        return curve_gap(run, self.reference, self.curve_length)

    def travel(self, run: Run) -> Travel | None:
        return shortest_travel(run, self.reference, self.nudged)

    def exceeds_chance(self, run: Run) -> bool:
        """Whether its loss curves would count as parted if there were no floor."""
        return self._confirmed(lambda: self.gap(run) > MARGIN * self.noise_gap)

    def symptom(self, run: Run, coarseness: float = 1, updates: bool = True) -> Symptom | None:
        """The gravest thing wrong with a run. `coarseness` is its format's last bit over the nudge's."""
        index = run.first_non_finite
        if index is not None and index < self.usable:
            if math.isfinite(run.passes[index].loss):
                return Symptom("overflow", index, f"the gradients of pass {index + 1} are not finite")
            return Symptom("loss", index, f"the loss of pass {index + 1} is {run.passes[index].loss}")
        if len(run.passes) < self.usable and run.failed:
            reason = " with an output that is not finite" * run.ends_non_finite
            reason = f" ({run.failure.rstrip('.')})" if run.failure else reason
            return Symptom("crash", len(run.passes), f"the run ends in pass {len(run.passes) + 1}{reason}")
        return self._confirmed(lambda: self._difference(run, coarseness, updates))

    def lost_updates(self, run: Run) -> Symptom | None:
        travel = self.travel(run)
        if travel is None or not 1 - travel.share > max(_LOST, MARGIN * (1 - travel.chance)):
            return None
        sentence = (
            f"updates are rounded away: the {SPOKEN[travel.format]} weights of {travel.model} move "
            f"{travel.share:.0%} as far as the reference's"
        )
        return Symptom("updates", 0, sentence)

    def _confirmed(self, find: Callable[[], _Finding]) -> _Finding:
        while (finding := find()) and len(self.nudged) < _NUDGES:
            self.nudged.append(self._nudge(len(self.nudged)))
        return finding

    def _difference(self, run: Run, coarseness: float, updates: bool) -> Symptom | None:
        return (
            self._wrong_values(run, coarseness, "gradient", _gradients)
            or self._wrong_values(run, coarseness, "output", _model_outputs)
            or (self.lost_updates(run) if updates else None)
            or self._parted_curves(run, coarseness)
        )

    def _wrong_values(
        self, run: Run, coarseness: float, kind: str, samples: Callable[[Run], dict[_Key, Values]]
    ) -> Symptom | None:
        right = samples(self.reference)
        noises = [_misses(samples(nudged), right) for nudged in self.nudged]
        noise = {key: [each[key] for each in noises if key in each] for key in noises[0]}
        typical = median(misses[0].error for misses in noise.values()) if noise else 0.0
        wrong = {
            key: miss.error
            for key, miss in _misses(samples(run), right).items()
            if key in noise and _is_wrong(miss, noise[key], typical, coarseness)
        }
        if not wrong:
            return None
        count, worst = len({name for name, _ in wrong}), max(wrong.values())
        size = f"up to {worst:.0%}" if worst < 10 else "more than ten times their size"
        whose = f"{count} module{'s' * (count > 1)}" if kind == "gradient" else next(iter(wrong))[0].model
        sentence = f"from the same weights, the {kind}s of {whose} are off by {size}"
        return Symptom(kind, min(index for _, index in wrong), sentence)

    def _parted_curves(self, run: Run, coarseness: float) -> Symptom | None:
        allowed = max(CURVE_FLOOR, MARGIN * coarseness * self.noise_gap)
        if self.gap(run) <= allowed:
            return None
        index = next(
            i for i in range(self.curve_length) if curve_gap(run, self.reference, i + 1) > allowed / 2
        )
        return Symptom("curve", index, f"the loss curves part at pass {index + 1}")


def _is_wrong(miss: _Miss, noise: list[_Miss], typical_noise: float, coarseness: float) -> bool:
    chance = max(typical_noise, *(each.error for each in noise))
    if chance < _MEANINGLESS:
        allowed = max(VALUE_FLOOR, MARGIN * chance, min(MARGIN * chance * coarseness, _RUINED))
        if miss.error > allowed:
            return True
    # In a deep net with batch norm a last bit turns a gradient round, but leaves its size alone.
    is_steady = all(0.5 < each.size < 2 for each in noise)
    return is_steady and miss.size < _VANISHED and (chance < 1 or typical_noise >= _MEANINGLESS)
