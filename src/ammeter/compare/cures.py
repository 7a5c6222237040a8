"""Tries the remedies for a run that precision has spoilt, and says which to use."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ammeter.compare.judging import Judge, Symptom
from ammeter.compare.runs import Name, Run
from ammeter.compare.search import Found, Search
from ammeter.hardware.formats import BF16, FP16, Format
from ammeter.hardware.gpus import Gpu

_SUSPICIOUS_ERROR, _SUSPICIOUS_LAST_BITS = 0.05, 20
_TOO_MUCH_TO_KEEP = 0.5  # of the modules: beyond this, little of the speed is left
_USUAL_SCALE = 2.0**16


@dataclass(frozen=True)
class Cure:
    kind: str | None = None
    advice: list[str] = field(default_factory=list)
    code: list[str] = field(default_factory=list)
    kept: dict[str, list[str]] = field(default_factory=dict)
    run: Run | None = None


@dataclass(frozen=True)
class Patient:
    rerun: Callable[..., Run]  # with changes to its `Trial`
    run: Run
    symptom: Symptom
    judge: Judge
    gpu: Gpu
    format: Format
    loss_scales: tuple[float, float] | None
    budget: int  # of reruns for the search

    def find_cure(self) -> Cure:
        cure = self._master_weights() or self._other_arithmetic()
        if cure.run and (lost := self.judge.lost_updates(cure.run)):  # a second fault, behind the first
            return replace(
                cure, advice=[*cure.advice, f"Even then, {lost.sentence}. Apply it and compare again."]
            )
        return cure

    def _master_weights(self) -> Cure | None:
        if self.symptom.kind != "updates" or (run := self._cured(master_weights=True)) is None:
            return None
        advice = (
            "Give the optimizer float32 master weights, as ammeter.Stepper does. A rerun with them matches "
            "the reference. Or leave the model in float32 and run it under autocast."
        )
        code = ["step = ammeter.Stepper(optimizer)", "step(loss)  # in place of zero_grad, backward and step"]
        return Cure("master_weights", [advice], code, run=run)

    def _other_arithmetic(self) -> Cure:
        if self.run.formats:
            cure = self._another_loss_scale() or self._other_types()
            if cure:
                return cure
        if "tf32" in self.gpu.formats and (run := self._cured(tf32=False)):
            code = [
                "torch.backends.cuda.matmul.allow_tf32 = False",
                "torch.backends.cudnn.allow_tf32 = False",
            ]
            return Cure(
                "no_tf32", ["Turn TF32 off. A rerun without it matches the reference."], code, run=run
            )
        tried = "No set of float32 modules cures it: look at the code outside them, such as the loss."
        return Cure(advice=[tried] if self.run.formats else [])

    def _cured(self, coarseness: float = 1, **changes: Any) -> Run | None:
        run = self.rerun(**changes)
        return None if self._symptom_of(run, coarseness) else run

    def _symptom_of(self, run: Run, coarseness: float = 1) -> Symptom | None:
        """Lost updates do not count against the cure of another fault, which they would hide."""
        return self.judge.symptom(run, coarseness, updates=self.symptom.kind == "updates")

    def _another_loss_scale(self) -> Cure | None:
        if self.loss_scales is None or self.symptom.kind in ("loss", "crash"):
            return None
        low, high = self.loss_scales
        if low > high or all(low * 16 <= each.scale <= high for each in self.run.passes):
            return None
        wanted = _USUAL_SCALE if low * 16 <= _USUAL_SCALE <= high else 2.0 ** round(math.log2(low * high) / 2)
        if (run := self._cured(loss_scale=wanted)) is None:
            return None
        exponent = round(math.log2(min(each.scale for each in run.passes)))
        advice = f"Use a loss scale of 2**{exponent}. With that alone, a rerun matches the reference."
        return Cure(
            "loss_scale", [advice], [f"scaler = torch.amp.GradScaler(init_scale=2.0**{exponent})"], run=run
        )

    def _other_types(self) -> Cure | None:
        modules = {name: record.kind for name, record in self.judge.reference.modules.items()}
        found = self._search(modules)
        bfloat16 = None
        if self.format == FP16 and "bf16" in self.gpu.formats:
            bfloat16 = self._cured(BF16.epsilon / FP16.epsilon, instead_of_16_bits="bf16")
        kept: dict[str, list[str]] = {}
        for name in found.names if found else ():
            kept.setdefault(name.model, []).append(name.path)
        inside = sum(any(name.contains(inner) for name in found.names) for inner in modules) if found else 0

        if bfloat16 and (not found or inside > _TOO_MUCH_TO_KEEP * len(modules)):
            why = (
                f"float32 would have to cover {inside} of the {len(modules)} modules"
                if found
                else "no set of float32 modules does"
            )
            advice = f"Use bfloat16. A rerun in it matches the reference, and {why}."
            return Cure("bf16", [advice], ['torch.autocast("cuda", dtype=torch.bfloat16)'], kept, bfloat16)
        if not found:
            return None
        advice = _describe(found) + (" So does one in bfloat16, with nothing kept." if bfloat16 else "")
        code = [
            f"ammeter.keep_fp32({model}, {json.dumps(paths, ensure_ascii=False)})"
            for model, paths in kept.items()
        ]
        return Cure("keep_fp32", [advice], code, kept, found.run)

    def _search(self, modules: dict[Name, str]) -> Found | None:
        def attempt(kept: tuple[Name, ...], troubled: frozenset[int] | None) -> tuple[Run, Symptom | None]:
            run = self.rerun(keep_fp32=kept, troubled=troubled)
            return run, self._symptom_of(run)

        suspicious = max(_SUSPICIOUS_ERROR, _SUSPICIOUS_LAST_BITS * self.format.epsilon)
        return Search(attempt, modules, suspicious, self.budget).find(self.run, self.symptom)


def _describe(found: Found) -> str:
    count = len(found.names)
    what = "this module" if count == 1 else f"these {count} modules"
    if not found.is_minimal:
        fewer = "; the search ran out of reruns, so fewer may do"
    else:
        fewer = "; none can be left out" if count > 1 else ""
    return f"Keep {what} in float32{fewer}. A rerun with that matches the reference."
