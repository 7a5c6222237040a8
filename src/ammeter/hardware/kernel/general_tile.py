"""One tile of a product in float64, which holds every step exactly whatever the inputs.

It takes what `fast_tile` cannot: infinity, NaN, overflow, and the ends of float32's range.
"""

from typing import Any

import numpy as np

from ammeter.hardware.formats import FP16, FP32
from ammeter.hardware.kernel.compiling import helper
from ammeter.hardware.kernel.fast_tile import COLUMNS, ROWS
from ammeter.hardware.units import Unit

_EXPONENT_FIELD = 0x7FF << 52
_POWER_LIMIT = 2.0**300  # keeps scales finite, so that infinity and NaN pass through the terms alone
_HALF_SMALLEST, _HALF_LARGEST = FP16.smallest_normal, FP16.largest
_SINGLE_SMALLEST, _SINGLE_LARGEST = FP32.smallest_normal, FP32.largest
_CANONICAL_NAN = 0x7FFFFFFF


@helper
def _two_to(exponent: int) -> Any:
    return np.int64((exponent + 1023) << 52).view(np.float64)


@helper
def _power(value: Any, smallest: float) -> Any:
    """Two to the value's exponent; zero for zero."""
    power = np.int64(np.float64(value).view(np.int64) & _EXPONENT_FIELD).view(np.float64)
    return min(max(power, smallest), _POWER_LIMIT) if value != 0 else 0.0


@helper
def _number(bits: Any) -> Any:
    return np.float64(np.int32(bits).view(np.float32))


@helper
def general_tile(a: Any, b: Any, tile: Any, depth: int, unit: Unit, scratch: Any) -> None:
    """Add `a @ b` to the tile. The operands are packed as for `fast_tile`; `scratch` has three rows."""
    half = unit.half_accumulator
    c_smallest = _HALF_SMALLEST if half else _SINGLE_SMALLEST
    c_largest = _HALF_LARGEST if half else _SINGLE_LARGEST
    a_smallest, b_smallest = _two_to(unit.a_min_exponent), _two_to(unit.b_min_exponent)
    floor, headroom, last_bit = _two_to(unit.floor), _two_to(unit.aligned_bits), _two_to(-unit.result_bits)
    c, scale, total = scratch[0], scratch[1], scratch[2]
    columns = len(c)  # not the constant: LLVM would unroll these loops where it should vectorise them

    for row in range(ROWS):
        for j in range(columns):
            c[j] = _number(tile[row, j])
        for start in range(0, depth, unit.block):
            for j in range(columns):
                scale[j] = max(floor, _power(c[j], c_smallest))
            for k in range(start, start + unit.block):
                a_power = _power(_number(a[k, row]), a_smallest)
                for j in range(columns):
                    scale[j] = max(scale[j], a_power * _power(_number(b[k, j]), b_smallest))
            for j in range(columns):
                scale[j] = headroom / scale[j]
                total[j] = np.trunc(c[j] * scale[j])
            for k in range(start, start + unit.block):
                factor = _number(a[k, row])
                for j in range(columns):
                    total[j] += np.trunc(factor * _number(b[k, j]) * scale[j])
            for j in range(columns):
                exact = total[j] / scale[j]
                step = max(_power(exact, c_smallest), c_smallest) * last_bit
                result = (np.rint(exact / step) if half else np.trunc(exact / step)) * step + 0.0  # never -0
                c[j] = result * np.inf if abs(result) > c_largest else result
        for j in range(COLUMNS):
            tile[row, j] = _CANONICAL_NAN if np.isnan(c[j]) else np.float32(c[j]).view(np.int32)
