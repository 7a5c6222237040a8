"""One tile of a product in float32 and int32 registers, for numbers far from the ends of float32's range.

A product of two inputs is exact in float32. Multiplied by a power of two and converted to an integer, it is
the aligned and truncated term, so a term costs two multiplications, a conversion and an addition.

The operands are packed as int32 arrays. `a[k]` holds ROWS values, then their exponents, twice to a word.
`b[k]` holds COLUMNS values, then their exponents, with columns j and j + WIDTH in one word. An exponent is a
16-bit integer, shifted and biased so that `a`'s plus `b`'s is the top half of the float32 `2**(sum)`.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from ammeter.hardware.formats import FP16
from ammeter.hardware.kernel.compiling import compiled_from_llvm
from ammeter.hardware.kernel.lanes import HAS_AVX512, WIDTH, Lanes, Variable

ROWS = 4 if HAS_AVX512 else 2
COLUMNS = 2 * WIDTH
A_WORDS = 2 * ROWS
B_WORDS = COLUMNS + WIDTH

FRACTION_BITS = 23
BIAS = 127
EXPONENT_SHIFT = FRACTION_BITS - 16
ZERO_EXPONENT = -(1 << 15)  # stays negative whatever is added to it

# No term and no partial sum may have a bit below 2**LOWEST_BIT: the scale that aligns it would overflow.
LOWEST_BIT = -101

_EXPONENT_FIELD = 0xFF << FRACTION_BITS
_MAGNITUDE = 0x7FFFFFFF
_ONE = BIAS << FRACTION_BITS
_UNROLL = 4  # divides every block length
_GROUP = 16  # so many products fit an int32 by themselves, but not always with the accumulator


@compiled_from_llvm
def fast_tile(
    typing_context: Any,
    a: Any,
    b: Any,
    tile: Any,
    depth: Any,
    block: Any,
    aligned_bits: Any,
    result_bits: Any,
    floor: Any,
    half_accumulator: Any,
) -> Any:
    """Add `a @ b` to the tile. If a sum overflowed, leave the tile as it was and return False."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        arrays = zip(signature.args[:3], arguments[:3], strict=True)
        pointers = [context.make_array(kind)(context, builder, array).data for kind, array in arrays]
        *parameters, half = arguments[3:]
        succeeded = cgutils.alloca_once(builder, half.type)
        with builder.if_else(half) as branches:
            for branch, writer in zip(branches, (_HalfTileWriter, _TileWriter), strict=True):
                with branch:
                    builder.store(writer(builder, *pointers).write(*parameters), succeeded)
        return builder.load(succeeded)

    return types.boolean(a, b, tile, *[types.int32] * 5, types.boolean), generate


class _TileWriter:
    """For a float32 accumulator."""

    def __init__(self, builder: Any, a: Any, b: Any, tile: Any) -> None:
        self.builder, self.a, self.b = builder, a, b
        self.cells = [(row, half) for row in range(ROWS) for half in range(2)]
        self.homes = [self._offset(tile, row * COLUMNS + half * WIDTH) for row, half in self.cells]

    def write(self, depth: Any, block: Any, aligned_bits: Any, result_bits: Any, floor: Any) -> Any:
        builder, integer = self.builder, depth.type
        headroom = Lanes.repeat(builder, aligned_bits) << FRACTION_BITS
        dropped_bits = builder.sub(integer(FRACTION_BITS), result_bits)
        result_mask = Lanes.repeat(builder, builder.shl(integer(-1), dropped_bits))
        lowest = (Lanes.repeat(builder, floor).max(LOWEST_BIT) + BIAS) << EXPONENT_SHIFT
        lowest |= lowest << 16
        accumulators = [Variable(Lanes.load(builder, home)) for home in self.homes]
        overflows = Variable(Lanes.repeat(builder, 0))

        with cgutils.for_range_slice(builder, integer(0), depth, block) as (start, _):
            stop = builder.add(start, block)
            before = [accumulator.get() for accumulator in accumulators]
            largest = [
                power.max(self._power_of(value))
                for power, value in zip(self._largest_products(start, stop, lowest), before, strict=True)
            ]
            scales = [headroom + _ONE + _ONE - power for power in largest]  # 2**aligned_bits / largest
            totals = [
                Variable((value * scale).truncate()) for value, scale in zip(before, scales, strict=True)
            ]
            with builder.if_else(builder.icmp_signed("<", block, integer(_GROUP))) as (short, long):
                with short:
                    self._add_products(start, stop, scales, totals)
                with long:
                    self._add_checked_products(start, stop, scales, totals, overflows)
            for accumulator, total, power in zip(accumulators, totals, largest, strict=True):
                accumulator.set(self._rounded(total.get(), power - headroom, result_mask, overflows))

        succeeded = builder.not_(overflows.get().any_negative())
        with builder.if_then(succeeded):
            for accumulator, home in zip(accumulators, self.homes, strict=True):
                accumulator.get().store(home)
        return succeeded

    def _power_of(self, accumulator: Lanes) -> Lanes:
        return accumulator & _EXPONENT_FIELD

    def _rounded(self, total: Lanes, step: Lanes, result_mask: Lanes, overflows: Variable) -> Lanes:
        """The accumulator that holds `total` times `step`."""
        return (total.to_float() & result_mask) * step

    def _largest_products(self, start: Any, stop: Any, lowest: Lanes) -> list[Lanes]:
        """For each cell, two to the largest exponent of a product in the block."""
        largest = [Variable(lowest) for _ in range(ROWS)]
        with cgutils.for_range_slice(self.builder, start, stop, start.type(_UNROLL)) as (k, _):
            for step in range(_UNROLL):
                columns = self._b(k, step, COLUMNS)
                for row, pairs in enumerate(largest):
                    pairs.set(pairs.get().max_pairs(self._a(k, step, ROWS + row).add_pairs(columns)))
        return [
            largest[row].get() & _EXPONENT_FIELD if half else largest[row].get() << 16
            for row, half in self.cells
        ]

    def _add_products(self, start: Any, stop: Any, scales: list[Lanes], totals: list[Variable]) -> None:
        with cgutils.for_range_slice(self.builder, start, stop, start.type(_UNROLL)) as (k, _):
            for step in range(_UNROLL):
                for (row, half), total, scale in zip(self.cells, totals, scales, strict=True):
                    product = self._a(k, step, row) * self._b(k, step, half * WIDTH)
                    total.set(total.get() + (product * scale).truncate())

    def _add_checked_products(
        self, start: Any, stop: Any, scales: list[Lanes], totals: list[Variable], overflows: Variable
    ) -> None:
        with cgutils.for_range_slice(self.builder, start, stop, start.type(_GROUP)) as (k, _):
            earlier = [total.get() for total in totals]
            self._add_products(k, self.builder.add(k, k.type(_GROUP)), scales, totals)
            for old, new in zip(earlier, (total.get() for total in totals), strict=True):
                overflows.set(
                    overflows.get() | ((new ^ old) & (new ^ (new - old)))
                )  # a sign that neither had

    def _a(self, k: Any, step: int, word: int) -> Lanes:
        return Lanes.repeat(self.builder, self.builder.load(self._word(self.a, A_WORDS, k, step, word)))

    def _b(self, k: Any, step: int, word: int) -> Lanes:
        return Lanes.load(self.builder, self._word(self.b, B_WORDS, k, step, word))

    def _word(self, array: Any, stride: int, k: Any, step: int, word: int) -> Any:
        start = self.builder.gep(array, [self.builder.mul(k, k.type(stride), flags=["nsw"])])
        return self._offset(start, step * stride + word)

    def _offset(self, pointer: Any, words: int) -> Any:
        return self.builder.gep(pointer, [cgutils.intp_t(words)])


class _HalfTileWriter(_TileWriter):
    """For a float16 accumulator, which has subnormal numbers within reach and rounds to nearest."""

    def _power_of(self, accumulator: Lanes) -> Lanes:
        power = accumulator & _EXPONENT_FIELD
        lifted = power * _bits(2.0**FP16.fraction_bits)  # normal now, unless it is zero
        return power.max(lifted.min(_bits(FP16.smallest_normal)))

    def _rounded(self, total: Lanes, step: Lanes, result_mask: Lanes, overflows: Variable) -> Lanes:
        value = total.to_float()
        value |= value.truncate().differs_from(total)  # a sticky last bit, or rounding twice would make ties
        value *= step
        # Added to a number whose last bit is float16's, the value is rounded by the addition itself.
        power = (value & _EXPONENT_FIELD).max(_bits(FP16.smallest_normal))
        anchor = power * _bits(1.5 * 2.0 ** (FRACTION_BITS - FP16.fraction_bits))
        value = value.add_floats(anchor).subtract_floats(anchor)
        overflows.set(overflows.get() | ((value & _MAGNITUDE) + (_MAGNITUDE - _bits(FP16.largest))))
        return value


def _bits(value: float) -> int:
    return int(np.float32(value).view(np.int32))
