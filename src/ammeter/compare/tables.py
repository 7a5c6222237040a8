"""Sets two runs side by side: module by module, and loss by loss."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ammeter.compare.result import Curves, Direction, ModuleReport
from ammeter.compare.runs import Damage, ModuleRecord, Pass, Run, Values
from ammeter.compare.values import cosine, damage
from ammeter.hardware.formats import FP16

_TOLERATED_LOSS = 0.01  # of a gradient's norm, to float16's subnormal spacing
_FP16_TOP_EXPONENT = 15


def module_reports(subject: Run, reference: Run, reference_is_fp32: bool) -> list[ModuleReport]:
    reports = []
    for name, right in reference.modules.items():
        actual = subject.modules.get(name, ModuleRecord(right.kind))
        theirs = ModuleRecord(right.kind) if reference_is_fp32 else right
        trained = {at: each for at, each in actual.outputs.items() if at[0] < len(subject.passes)}
        outputs = _pairs(actual.outputs if subject.failed else trained, right.outputs)
        gradients = _pairs(actual.output_gradients, right.output_gradients)
        weights = _pairs(actual.weight_gradients, right.weight_gradients)
        cosines = [found for pair in weights or gradients if (found := cosine(*pair)) is not None]
        ranges = map(_loss_scales, (right.gradient_exponents, right.weight_gradient_exponents))
        forward = _direction(actual.forward, theirs.forward, outputs, right.output_exponents)
        backward = _direction(actual.backward, theirs.backward, gradients, right.gradient_exponents)
        if actual.dtype == FP16.name and subject.passes and right.gradient_exponents:
            # A gradient can be lost as it is cast for this module, before any of its code runs.
            large, small = _shares_outside_fp16(right.gradient_exponents, subject.passes[0].scale)
            overflow, flushed = max(backward.overflow or 0.0, large), max(backward.flushed or 0.0, small)
            backward = replace(backward, overflow=overflow, flushed=flushed)
        reports.append(
            ModuleReport(
                model=name.model,
                name=name.path,
                type=right.kind,
                format=actual.dtype,
                forward=forward,
                backward=backward,
                gradient_cosine=min(cosines, default=None),
                loss_scales=common_range(ranges) if actual.dtype == FP16.name else None,
            )
        )
    return reports


def common_range(ranges: Iterable[tuple[float, float] | None]) -> tuple[float, float] | None:
    """Its low end is above its high end if they have nothing in common."""
    known = [each for each in ranges if each is not None]
    return (max(low for low, _ in known), min(high for _, high in known)) if known else None


def loss_curves(
    passes: list[Pass], reference: Run, subject: Run, nudged: Run, cured: Run | None
) -> list[Curves]:
    curves = []
    for site in dict.fromkeys(each.site for each in passes):
        indices = [index for index, each in enumerate(passes) if each.site == site]
        losses = (
            [run.passes[index].loss for index in indices if index < len(run.passes)]
            for run in (reference, subject, nudged, cured or Run())
        )
        curves.append(Curves(site, [index + 1 for index in indices], *losses))
    return curves


def _pairs(actual: Mapping[Any, Values], right: Mapping[Any, Values]) -> list[tuple[Values, Values]]:
    return [(actual[key], values) for key, values in right.items() if key in actual]


def _direction(
    own: Damage | None, theirs: Damage | None, pairs: list[tuple[Values, Values]], exponents: Counter[int]
) -> Direction:
    totals = [found for pair in pairs if (found := damage(*pair))]
    worst = own.worst(theirs) if own else theirs
    return Direction(
        own_error=own.error if own else None,
        reference_own_error=theirs.error if theirs else None,
        total_error=max((total.error for total in totals), default=None),
        overflow=worst.overflow if worst else None,  # counted where they arise, since both spread
        flushed=worst.flushed if worst else None,
        exponents=dict(sorted(exponents.items())),
    )


def _shares_outside_fp16(exponents: Counter[int], scale: float) -> tuple[float, float]:
    too_large = sum(count for exponent, count in exponents.items() if 2.0**exponent * scale > FP16.largest)
    too_small = sum(
        count for exponent, count in exponents.items() if 2.0**exponent * scale < FP16.smallest / 2
    )
    return too_large / exponents.total(), too_small / exponents.total()


def _loss_scales(exponents: Counter[int]) -> tuple[float, float] | None:
    """The powers of two at which these gradients neither overflow float16 nor lose much to its lower end."""
    if not exponents:
        return None
    squares = [(2.0 * 4.0**exponent, count) for exponent, count in exponents.items()]  # at each bin's middle
    tolerated = _TOLERATED_LOSS**2 * sum(square * count for square, count in squares)

    def lost(scale: float) -> float:
        rounding = (FP16.smallest / scale) ** 2 / 12
        return sum(min(square, rounding) * count for square, count in squares)

    lowest = highest = 2.0 ** (_FP16_TOP_EXPONENT - max(exponents))
    while lost(lowest / 2) <= tolerated:
        lowest /= 2
    return lowest, highest
