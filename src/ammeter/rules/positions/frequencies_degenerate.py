from __future__ import annotations

import math
from dataclasses import dataclass

from ammeter.base.deferred import torch
from ammeter.base.sites import Site
from ammeter.dataflow.subscriptions import Operation, on_operations
from ammeter.dataflow.tags import Tag
from ammeter.dataflow.values import as_float64, is_measurable
from ammeter.loop.records import from_model
from ammeter.rules.rule import Rule

_STEPS = 2
_FEWEST_FREQUENCIES, _FEWEST_POSITIONS, _MOST_ANGLES = 8, 4, 1 << 22
_WIDEST_RANGE = 1e12  # rotary embeddings for the longest contexts stay far within it


@dataclass(eq=False)
class _Ladder(Tag):
    """A vector of powers that rise or fall."""

    length: int


class FrequenciesDegenerate(Rule):
    """A sine is taken of positions times a vector of powers, and most of those frequencies carry nothing.

    - Nine in ten are the same, to within 1%.
    - They span over twelve orders of magnitude, and half of them never turn by a thousandth of a radian.
    - The positions count up by one, and the frequencies rise from 1 until most are over a whole turn.

    Fourier features of fractional coordinates are fine, and so are a large rotary base and learned
    frequencies.
    """

    name = "frequencies-degenerate"
    severity = "warning"
    summary = "Most frequencies of a sinusoidal encoding are equal, nearly zero, or aliased."
    why = "Few channels tell one position from the next, or near positions look unrelated."
    fix = "Make the frequencies fall from 1 to 1 / base: `base ** (-torch.arange(0, dim, 2) / dim)`."
    wrong = "angles = positions[:, None] * 10000 ** (torch.arange(0, dim, 2) / dim)"
    right = "angles = positions[:, None] / 10000 ** (torch.arange(0, dim, 2) / dim)"
    needs = "no sine was taken of positions times a vector of powers"
    applies_to = "occasion"
    needs_values = True

    def start(self) -> None:
        self._seen: set[Site | None] = set()

    @on_operations("pow exp exp2")
    def raised(self, operation: Operation) -> None:
        powers, out = operation.result, operation.out
        if (
            self.loop.stage_steps >= _STEPS
            or out.differentiable
            or from_model(out)
            or not is_measurable(powers)
        ):
            return
        if _FEWEST_FREQUENCIES <= powers.numel() == max(powers.shape, default=0):
            rises = powers.flatten().diff().nan_to_num(0)
            if (rises >= 0).all() or (rises <= 0).all():
                out.add(_Ladder(powers.numel(), site=self.site()))

    @on_operations("sin cos")
    def turned(self, operation: Operation) -> None:
        angles, ladder = operation.args[0], operation.out.newest(_Ladder)
        if ladder is None:
            return
        operation.out.drop(_Ladder)
        if operation.in_place or operation.out.differentiable or not is_measurable(angles):
            return
        # A rotary embedding takes its sines anew in every step, and a read waits for the GPU.
        if self.has_reported or (self.loop.stage_steps >= _STEPS and self.site() in self._seen):
            return
        self._seen.add(self.site())
        if angles.shape[-1:] == (2 * ladder.length,):  # a rotary embedding has each frequency twice
            halves = angles.chunk(2, -1)
            angles = halves[0] if torch.equal(*halves) else angles[..., ::2]
        axes = [axis for axis, size in enumerate(angles.shape) if size == ladder.length]
        values = as_float64(angles) if axes and angles.numel() <= _MOST_ANGLES else None
        rows = None if values is None else values.movedim(axes[-1], -1).reshape(-1, ladder.length).cpu().abs()
        if rows is not None and _is_outer_product(rows):
            self.exercised = True
            if evidence := _degeneracy(rows):
                self.report(
                    self.site(),
                    f"Of the {ladder.length} frequencies of these angles, {evidence}.",
                    related=[(ladder.site, "the frequencies")],
                )


def _is_outer_product(rows: torch.Tensor) -> bool:
    positions, widest = rows.amax(1), rows.amax(0)
    if len(positions.unique()) < _FEWEST_POSITIONS:
        return False
    return torch.allclose(rows, positions[:, None] * widest / widest.max(), rtol=1e-3, atol=1e-30)


def _degeneracy(rows: torch.Tensor) -> str | None:
    """The rows are positions, and the columns frequencies."""
    widest = rows.amax(0)
    middle = widest.median()
    equal, still = int(((widest - middle).abs() < 0.01 * middle).sum()), int((widest < 1e-3).sum())
    if equal >= 0.9 * len(widest):
        return f"{equal} are the same to within 1%"
    if 2 * still >= len(widest) and widest.max() > _WIDEST_RANGE * widest.min():
        return f"{still} are so low that they do not turn by a thousandth of a radian over all positions"
    frequencies = widest / widest.min()
    aliased = int((frequencies > 2 * math.pi).sum())
    if 2 * aliased > len(widest) and (rows[:, widest.argmin()].unique().diff() == 1).all():
        return f"{aliased} make over a whole turn from one position to the next"
    return None
