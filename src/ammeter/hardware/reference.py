"""What a tensor core computes, one number at a time, in exact fractions. The kernel must agree with it."""

import math
from collections.abc import Sequence
from fractions import Fraction

from ammeter.hardware.formats import FP16, FP32
from ammeter.hardware.units import Unit


def inner_product(a: Sequence[float], b: Sequence[float], c: float, unit: Unit) -> float:
    """`c + sum(a[i] * b[i])`, for inputs that are exact in their formats. Each block feeds the next."""
    for start in range(0, len(a), unit.block):
        c = _add_block(a[start : start + unit.block], b[start : start + unit.block], c, unit)
    return c


def _add_block(a: Sequence[float], b: Sequence[float], c: float, unit: Unit) -> float:
    accumulator = FP16 if unit.half_accumulator else FP32
    products = [x * y for x, y in zip(a, b, strict=True)]  # exact: a Python float has the bits and the range
    if not all(map(math.isfinite, [*products, c])):
        return sum(products) + c

    # A product's exponent is the sum of its factors': 1.5 * 1.5 counts as exponent 0, not 1.
    exponents = [
        _exponent(x, unit.a_min_exponent) + _exponent(y, unit.b_min_exponent)
        for x, y in zip(a, b, strict=True)
        if x and y
    ]
    if c:
        exponents.append(_exponent(c, accumulator.min_exponent))

    # Each term is aligned to the largest, and loses the bits that are shifted out.
    step = Fraction(2) ** (max([unit.floor, *exponents]) - unit.aligned_bits)
    total = sum(math.trunc(Fraction(term) / step) for term in [*products, c]) * step

    step = Fraction(2) ** (_exponent(float(total), accumulator.min_exponent) - unit.result_bits)
    to_whole = round if unit.half_accumulator else math.trunc
    result = float(to_whole(total / step) * step)
    return result if abs(result) <= accumulator.largest else math.copysign(math.inf, result)


def _exponent(value: float, lowest: int) -> int:
    """Subnormal numbers keep their format's lowest exponent."""
    return max(math.frexp(value)[1] - 1, lowest)
