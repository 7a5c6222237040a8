"""The runs that make up a comparison, in order, and the verdict on them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ammeter.base.errors import UsageError
from ammeter.compare.cures import Cure, Patient
from ammeter.compare.judging import CURVE_FLOOR, Judge, Symptom
from ammeter.compare.result import Comparison
from ammeter.compare.runs import Incomparable, Nudge, Run, Runner, Trial
from ammeter.compare.tables import common_range, loss_curves, module_reports
from ammeter.compare.values import damage
from ammeter.hardware.formats import BF16, FP16, FP32, TF32, Format
from ammeter.hardware.gpus import GPUS, find_gpu

_MOST_PINNED = 4
_SAME_START = 0.02  # rounding to 16 bits moves weights and inputs less than this
_SPOKEN = {"fp32": "float32", "tf32": "TF32", "fp16": "float16", "bf16": "bfloat16"}


class Study:
    def __init__(
        self,
        runner: Runner,
        *,
        gpu: str,
        against: str,
        passes: int,
        reruns: int,
        announce: Callable[[str], None] = lambda what: None,
    ) -> None:
        self._runner, self._reruns, self._announce = runner, reruns, announce
        self._gpu, self._against = find_gpu(gpu), against.lower()
        if self._against not in (FP32.name, *GPUS):
            raise UsageError(f"cannot compare against {against!r}; choose fp32 or one of {', '.join(GPUS)}")
        self._against_fp32 = self._against == FP32.name
        self._subject_trial = Trial(self._gpu.name, passes)
        self._reference_trial = (
            Trial(self._gpu.name, passes, instead_of_16_bits=FP32.name, tf32=False)
            if self._against_fp32
            else Trial(self._against, passes)
        )
        self._replayed: frozenset[int] = frozenset()
        self._notes: list[str] = []

    def compare(self) -> Comparison:
        try:
            return self._compare()
        except Incomparable as reason:
            return Comparison(self._gpu.name, self._against, "incomparable", str(reason), notes=self._notes)

    def _compare(self) -> Comparison:
        reference, usable, curve_length = self._settle_reference()
        subject = self._run_subject(troubled=frozenset())
        if cause := _different_start(subject, reference, _SAME_START):
            raise Incomparable(f"The two runs are not the same experiment: they differ in {cause}.")
        format = self._coarsest_format(subject, reference)

        def nudge(seed: int) -> Run:
            self._announce("the reference, with the last bit of each weight changed")
            return self._runner(replace(self._reference_trial, nudge=Nudge(format.fraction_bits, seed)))

        judge = Judge(reference, nudge, usable, curve_length)
        symptom = judge.symptom(subject)
        if symptom and self._replayed and symptom.in_pass not in self._replayed:
            subject = self._run_subject(troubled=frozenset([symptom.in_pass]))

        passes = len(reference.passes)
        if len(subject.passes) < passes and not subject.failed:
            passes = len(subject.passes)
            self._notes.append(
                f"On the {self._gpu.name} the script stops by itself after {passes} passes, where the other "
                f"run makes {len(reference.passes)}. The passes that both made are compared."
            )
        modules = module_reports(subject, reference, self._against_fp32)
        loss_scales = common_range(module.loss_scales for module in modules)
        cure = Cure()
        if symptom:
            patient = Patient(
                self._run_subject, subject, symptom, judge, self._gpu, format, loss_scales, self._reruns
            )
            cure = patient.find_cure()
        is_precision, summary = self._verdict(judge, subject, symptom, format)
        if is_precision and not cure.kind and not self._against_fp32:
            swap = f"The {self._against} may be the one at fault: compare each GPU against fp32."
            cure = replace(cure, advice=[*cure.advice, swap])
        return Comparison(
            gpu=self._gpu.name,
            against=self._against,
            verdict="precision" if is_precision else "not-precision",
            summary=summary,
            format=format.name,
            passes=passes,
            loss_gap=judge.gap(subject),
            last_bit_gap=judge.noise_gap,
            cure=cure.kind,
            advice=cure.advice,
            code=cure.code,
            keep_fp32=[path for paths in cure.kept.values() for path in paths],
            keep_fp32_by_model=cure.kept,
            loss_scale=min((each.scale for each in subject.passes[:1]), default=None),
            initial_loss_scale=subject.passes[0].asked_scale if subject.passes else None,
            loss_scales=loss_scales,
            curves=loss_curves(curve_length, reference, subject, judge.nudged[0], cure.run),
            modules=modules,
            notes=list(dict.fromkeys([*self._notes, *subject.notes])),
        )

    def _settle_reference(self) -> tuple[Run, int, int]:
        """Run the reference to learn its length, then again to measure it. The two must agree."""
        self._announce("the reference")
        first = self._runner(self._reference_trial)
        if not first.passes:
            raise Incomparable(
                f"The reference run never reached a backward pass. {first.failure or ''}".strip()
            )
        if first.failure:
            self._notes.append(
                f"Only the passes before the reference run ended are compared. {first.failure}"
            )
        broken = first.first_non_finite
        usable = len(first.passes) if broken is None else broken
        passes = len(first.passes) if broken is None else broken + 1

        # Gradients are comparable only from the same weights: in the first pass, and in the last ones, which
        # every run starts from the reference's weights.
        last = _last_round([each.site for each in first.passes[:usable]])
        sampled = self._replayed = last | {0}
        trial = replace(self._reference_trial, passes=passes, sampled=sampled)
        self._announce("the reference again, to see that it repeats itself")
        second = self._runner(replace(trial, saved=last, replayed=sampled))
        if (cause := _unrepeated(first, second, passes)) and not _different_start(first, second, 0):
            self._replayed = frozenset()
            second = self._runner(replace(trial, saved=last))
            if not (cause := _unrepeated(first, second, passes)):
                self._notes.append(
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

    def _run_subject(self, troubled: frozenset[int] | None = None, **changes: Any) -> Run:
        """With `troubled`, own errors are measured in those passes and the usual ones."""
        replayed = self._replayed | troubled if troubled is not None and self._replayed else frozenset()
        trial = replace(self._subject_trial, replayed=replayed, **changes)
        self._announce(f"the {self._gpu.name}{_describe_changes(trial)}")
        return self._runner(trial)

    def _coarsest_format(self, *runs: Run) -> Format:
        for format in (BF16, FP16):
            if any(format.name in run.formats for run in runs):
                return format
        gpus = (self._gpu, GPUS.get(self._against, self._gpu))
        return TF32 if any(TF32.name in gpu.formats for gpu in gpus) else FP32

    def _verdict(
        self, judge: Judge, subject: Run, symptom: Symptom | None, format: Format
    ) -> tuple[bool, str]:
        gap, noise, broken = judge.gap(subject), judge.noise_gap, judge.reference.first_non_finite
        other = "float32" if self._against_fp32 else f"the {self._against}"
        gaps = (
            f"The loss curves differ by {_share(gap)}; changing each weight's last "
            f"{_SPOKEN[format.name]} bit makes them differ by {_share(noise)}."
        )
        if symptom:
            found = f"Precision changes the result: on the {self._gpu.name}, {symptom.sentence}."
            return True, f"{found} {gaps}" if math.isfinite(gap) and symptom.kind != "crash" else found
        if broken is not None:
            if subject.first_non_finite is None and len(subject.passes) > broken:
                return (
                    True,
                    f"Precision changes the result: pass {broken + 1} is not finite with {other} alone.",
                )
            return (
                False,
                f"Precision is not the explanation: pass {broken + 1} is not finite with {other} either.",
            )
        if gap == 0:
            same = f"The {self._gpu.name} and {other} give identical losses."
            if not self._against_fp32:
                same += " Where two GPUs use the same formats, only exact arithmetic tells them apart."
            elif not subject.formats:
                same += " The training uses neither 16 bits nor TF32 there."
            return False, f"Precision is not the explanation. {same}"
        chaos = " This training magnifies any small change, so compare several seeds." * (noise > CURVE_FLOOR)
        return (
            False,
            f"Precision is not the explanation, as far as {len(subject.passes)} passes show. {gaps}{chaos}",
        )


def _last_round(sites: list[str]) -> frozenset[int]:
    """A late pass for each loss. They go in the script's order, since one loss may use another's forward."""
    order = list(dict.fromkeys(sites))[:_MOST_PINNED]
    latest = len(sites) - len(order)
    starts = range(latest, max(len(order), latest - 2 * _MOST_PINNED), -1)
    if not starts:
        return frozenset()
    start = next((start for start in starts if sites[start : start + len(order)] == order), latest)
    return frozenset(range(start, start + len(order)))


def _share(gap: float) -> str:
    return (
        f"{100 * gap:.2g}%" if gap < 0.1 else f"{gap:.0%}" if gap < 10 else "more than ten times their size"
    )


def _describe_changes(trial: Trial) -> str:
    if trial.keep_fp32:
        return f", keeping {len(trial.keep_fp32)} in float32"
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
