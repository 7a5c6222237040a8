"""The ways in which the rates of a run's updates can be wrong, for `schedule-misfit`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import NamedTuple

from ammeter.base.sites import Site
from ammeter.loop.events import SchedulerStep
from ammeter.loop.records import Scheduler, SchedulerKind
from ammeter.rules.findings import Severity

_LONG_RUN = 40  # a smoke test is shorter
_FULL_RUN = 100  # and so is one that gets past its warm-up
_FEWEST_LEVELS = 8  # of a rate that moves with each update


@dataclass
class Run:
    """One optimizer's updates."""

    nominal: float  # the rate that it was made with
    has_own_rates: bool  # its groups were made with different ones
    world: int
    site: Site | None
    rates: list[float] = field(default_factory=list)
    skipped: list[bool] = field(default_factory=list)
    backwards: int = 0
    equal_rates: int = 0
    is_superseded: bool = False  # another optimizer went on with its weights, as after a range test
    scheduler: Scheduler | None = None
    steps: list[SchedulerStep] = field(default_factory=list)  # its first and its latest
    is_over: bool = False
    may_stop_early: bool = False  # it decides by what a model computed, or saves enough to go on later
    epochs: int = 0
    evaluations: int = 0
    samples: int = 0

    @property
    def warm_up(self) -> int:
        """How many updates come before the first at the highest rate, if the rate only rises until then."""
        top = self.rates.index(max(self.rates))
        return top if all(a <= b for a, b in pairwise(self.rates[: top + 1])) else 0

    @property
    def moving(self) -> int:
        """How many updates come before the rate comes to rest."""
        return len(self.rates) - sum(1 for _ in takewhile(self.rates[-1].__eq__, reversed(self.rates)))

    @property
    def splits(self) -> dict[int, str]:
        """The counts that a schedule may have been multiplied by."""
        micro_batches = round(self.backwards / len(self.rates))
        counts = {
            micro_batches * self.world: "micro-batches on all ranks",
            micro_batches: "micro-batches in an update",
            self.world: "ranks",
        }
        return {times: what for times, what in counts.items() if times > 1}


class Misfit(NamedTuple):
    message: str
    length: int = -1  # the call that gave this number to a helper is the line to change
    fix: str = ""
    severity: Severity | None = None
    site: Site | None = None  # or else where the scheduler was made


def _has_no_effect(run: Run) -> Misfit | None:
    steps = run.steps
    if (
        len(steps) < 2
        or len(set(run.rates)) > 1
        or steps[-1].rate_before in (run.rates[0], steps[0].rate_before)
    ):
        return None
    message = (
        f"This scheduler took its rate to {steps[-1].rate_after:.3g}, while all {len(run.rates):,} "
        f"updates were made at {run.rates[0]:.3g}: it is attached to another optimizer, or to groups "
        "that were replaced."
    )
    return Misfit(message, fix="Make the scheduler after, and from, the optimizer that trains.")


def _merges_groups(run: Run) -> Misfit | None:
    if not run.has_own_rates or run.equal_rates < 0.9 * len(run.rates):
        return None
    message = (
        f"The parameter groups were given different rates, and {run.equal_rates:,} updates used one for all."
    )
    return Misfit(message, fix="Scale each group's own initial rate, in place of overwriting it.")


def _is_squared(run: Run) -> Misfit | None:
    scheduler = run.scheduler
    highest = max(run.rates)
    is_lambda = scheduler is not None and scheduler.name == "LambdaLR" and run.warm_up < len(run.rates) - 1
    if not (is_lambda and run.nominal < 0.05 and math.isclose(highest, run.nominal**2, rel_tol=0.01)):
        return None
    message = (
        f"The optimizer was given a rate of {run.nominal:.3g}, and the highest that it used was its "
        f"square, {highest:.3g}."
    )
    return Misfit(
        message,
        fix="`LambdaLR` multiplies the rate by what its function returns: return a factor.",
    )


def _repeats_warm_up(run: Run) -> Misfit | None:
    scheduler = run.scheduler
    rise = 1 + sum(1 for _ in takewhile(lambda pair: pair[0] < pair[1], pairwise(run.rates)))
    if (
        rise < 3
        or run.rates[:rise] != run.rates[rise : 2 * rise]
        or (scheduler and scheduler.kind == "cycle")
    ):
        return None
    message = (
        f"The rate rose for {rise:,} updates to {run.rates[rise - 1]:.3g}, fell back to "
        f"{run.rates[0]:.3g}, and rose the same way again."
    )
    return Misfit(
        message,
        fix="Count the warm-up in updates since the start of training, not of the epoch.",
    )


def _ends_early(run: Run) -> Misfit | None:
    scheduler = run.scheduler
    rates, top = run.rates, max(run.rates)
    dead = sum(1 for _ in takewhile(lambda rate: rate <= 1e-7 * top, reversed(rates)))
    if 10 * dead >= len(rates) and dead >= 4:
        return Misfit(
            f"The last {dead:,} of {len(rates):,} updates were made at a rate of {rates[-1]:.3g}.",
            (scheduler and scheduler.horizon()) or -1,
        )
    moving = run.moving
    is_decay = rates[-1] < 0.2 * top and len(set(rates[rates.index(top) :])) > 3 and run.is_over
    steps = scheduler.position() if scheduler else None
    for times, what in run.splits.items() if is_decay else ():
        if abs(moving - len(rates) / times) <= 1 and (
            steps is None or abs(steps - times * len(rates)) <= times
        ):
            message = (
                f"The rate had come down to {rates[-1]:.3g} after {moving:,} of {len(rates):,} updates: "
                f"the schedule moves on for each of the {times} {what}."
            )
            return Misfit(message)
    return None


def _skips_warm_up(run: Run) -> Misfit | None:
    warm_up, skipped = run.warm_up, sum(1 for _ in takewhile(bool, run.skipped))
    if skipped < 3 or not 0.4 * warm_up <= skipped < len(run.rates) or run.rates[skipped] < 3 * run.rates[0]:
        return None
    return Misfit(
        f"The schedule moved on through {skipped} steps that the loss scaler skipped, of a warm-up of "
        f"{warm_up}: the first real update was made at {run.rates[skipped]:.3g}, not {run.rates[0]:.3g}.",
        fix=("Move the schedule on only if `scaler.get_scale()` did not fall. `ammeter.Stepper` does that."),
        site=run.steps[0].site if run.steps else None,
    )


def _is_held_back(run: Run) -> Misfit | None:
    scheduler = run.scheduler
    if scheduler is None or scheduler.horizon() != len(run.rates):
        return None
    step, position = run.steps[-1], scheduler.position() or 0
    if not (step.positioned and 0 < 3 * position < len(run.rates)):
        return None
    return Misfit(
        f"This schedule is laid out for the run's {len(run.rates):,} updates, and the position that it "
        f"is given here only reached {position:,}.",
        fix="Call `scheduler.step()` with no argument, after each update.",
        site=step.site,
    )


def _is_too_long(run: Run) -> Misfit | None:
    scheduler = run.scheduler
    updates = len(run.rates)
    length = scheduler.horizon() if scheduler and scheduler.kind in ("finite", "cycle", "other") else None
    a, b, c = run.rates[-3:]
    if scheduler is None and a > b > c and math.isclose(a - b, b - c, rel_tol=1e-6):
        length = round(updates - 1 + c / (b - c))  # a straight line to zero
    is_per_update = scheduler is None or abs((scheduler.position() or updates) - updates) <= 1
    for times, what in run.splits.items():
        if length and is_per_update and math.isclose(length, times * updates, rel_tol=0.08):
            ending = "in its warm-up" if run.warm_up == updates - 1 else f"at a rate of {c:.3g}"
            message = (
                f"This schedule is {length:,} steps long, and the run ended {ending} after {updates:,} "
                f"updates: it counts each of the {times} {what}."
            )
            return Misfit(message, length)
    return None


def _overlong_length(run: Run, *kinds: SchedulerKind) -> int | None:
    """Of a schedule that moves with each update, and is at least three times as long as the run."""
    scheduler, updates = run.scheduler, len(run.rates)
    if scheduler is None or scheduler.kind not in kinds or abs((scheduler.position() or 0) - updates) > 1:
        return None
    length = scheduler.horizon()
    return length if length and length >= 3 * updates else None


def _counts_samples(run: Run) -> Misfit | None:
    length, updates = _overlong_length(run, "finite", "cycle", "other"), len(run.rates)
    if length is None:
        return None
    for epochs, span in ((1, "the run"), (run.epochs or run.evaluations, "an epoch")):
        if abs(length * epochs - run.samples) <= epochs:
            message = (
                f"This schedule is {length:,} steps long, as many as {span} has samples, and the run ended "
                f"after {updates:,} updates."
            )
            return Misfit(message, length)
    return None


def _is_cut_off(run: Run) -> Misfit | None:
    length, updates = _overlong_length(run, "finite", "other"), len(run.rates)
    is_decaying = run.warm_up < updates - 1 and run.rates[-1] < max(run.rates)
    if length is None or run.may_stop_early or updates < _FULL_RUN or not is_decaying:
        return None
    return Misfit(
        f"This schedule is {length:,} steps long, and the run ended after {updates:,} updates, still at "
        f"{run.rates[-1] / max(run.rates):.0%} of the highest rate.",
        length,
        fix="Lay the schedule out for the updates that the run makes, any limit on its steps included.",
    )


def _ends_in_warm_up(run: Run) -> Misfit | None:
    scheduler = run.scheduler
    rates, levels = run.rates, sorted(set(run.rates))
    length = scheduler.horizon() if scheduler and scheduler.name == "LambdaLR" else None
    if length and abs(length - len(rates)) <= 1 and run.warm_up == len(rates) - 1 >= _LONG_RUN:
        message = f"The warm-up took all {len(rates):,} updates, and left no step for this schedule's decay."
        return Misfit(message, length, fix="Warm up for a small share of the updates.")
    is_range_test = (
        len(levels) > 3 and levels[-1] - levels[-2] > 3 * (levels[1] - levels[0]) and rates[-1] >= run.nominal
    )
    if (
        len(levels) < 3
        or rates[-1] < max(rates)
        or not run.warm_up
        or is_range_test
        or rates[-1] >= 0.95 * run.nominal
    ):
        return None
    is_long = len(rates) >= _LONG_RUN or 3 <= run.epochs < len(levels)
    is_sure = is_long and rates[-1] < 0.9 * run.nominal
    message = (
        f"The run ended in its warm-up: after all {len(rates):,} updates the rate had risen to "
        f"{rates[-1]:.3g}, of the {run.nominal:.3g} that the optimizer was given."
    )
    return Misfit(message, severity=None if is_sure else "note")


def _decays_in_warm_up(run: Run) -> Misfit | None:
    """The warm-up leads to a rate that falls with each epoch, so the last rate need not be the highest."""
    rates = run.rates
    falls = [number for number, (a, b) in enumerate(pairwise(rates), 1) if b <= a]
    has_epochs = len(falls) > 1 and math.gcd(*falls) > 2
    is_ramp = rates[0] < max(rates) / 4 and all(rates[number] > rates[0] for number in falls)
    if not (has_epochs and is_ramp and len(rates) >= _LONG_RUN and max(rates) < run.nominal / 2):
        return None
    return Misfit(
        f"The run ended in its warm-up: the rate still rose within the last epoch, and in all {len(rates):,} "
        f"updates it only reached {max(rates):.3g}, of the {run.nominal:.3g} that the optimizer was given.",
        fix="Warm up for a small share of the updates.",
    )


def _breaks_off_warm_up(run: Run) -> Misfit | None:
    top = run.warm_up
    ramp = run.rates[:top]
    rises = [b - a for a, b in pairwise(ramp)]
    is_straight = len(rises) >= _FEWEST_LEVELS and all(
        math.isclose(rise, rises[-1], rel_tol=1e-3) for rise in rises[1:]
    )
    if not (
        is_straight and rises[-1] and ramp[-1] < run.rates[top] / 2 and run.rates[top] > 0.9 * run.nominal
    ):
        return None
    return Misfit(
        f"The warm-up broke off after {top:,} updates: the rate had risen to {ramp[-1]:.3g}, and jumped to "
        f"{run.rates[top]:.3g}.",
        fix="Count the warm-up in updates since the start of training, and lead it to the rate that "
        "follows it.",
    )


def _stops_high(run: Run) -> Misfit | None:
    rates, moving = run.rates, run.moving
    decay = rates[run.warm_up : moving + 1]
    is_smooth = len(decay) > _FEWEST_LEVELS and all(a > b for a, b in pairwise(decay[1:]))
    # A floor is reached gently, or in a straight line, and not by a fall that is gathering speed.
    is_cut = is_smooth and decay[-3] - decay[-2] > 2 * (decay[1] - decay[2])
    if not (is_cut and 2 * moving < len(rates) and rates[-1] > 0.6 * max(rates)):
        return None
    return Misfit(
        f"The decay stopped after {moving:,} of {len(rates):,} updates, at {rates[-1] / max(rates):.0%} of "
        "the highest rate, which then stayed there.",
        fix="Keep the schedule moving to the end of the run.",
    )


def _passes_milestones(run: Run) -> Misfit | None:
    scheduler = run.scheduler
    if scheduler is None or run.steps[-1].positioned:  # then the rate is computed from the position
        return None
    passed = [each for each in scheduler.milestones if each % 1 and each < (scheduler.position() or 0)]
    if not passed:
        return None
    return Misfit(
        f"This schedule lowers the rate when its count of steps equals {min(passed)!r}, which it never does.",
        fix="Give the milestones, or the step size, as whole numbers.",
    )


IN_ANY_RUN = (_has_no_effect, _merges_groups, _is_squared, _repeats_warm_up)
AT_FULL_SIZE = (_ends_early, _skips_warm_up, _breaks_off_warm_up, _passes_milestones)
AT_THE_END = (
    _is_held_back,
    _is_too_long,
    _counts_samples,
    _is_cut_off,
    _ends_in_warm_up,
    _decays_in_warm_up,
    _stops_high,
)
