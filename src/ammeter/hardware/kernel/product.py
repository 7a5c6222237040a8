"""A batch of products on one thread: packs the operands, and sends each tile down the path that fits."""

from typing import Any

import numba
import numpy as np
from numba import types

from ammeter.hardware.kernel.compiling import entry_point, helper
from ammeter.hardware.kernel.fast_tile import (
    A_WORDS,
    B_WORDS,
    BIAS,
    COLUMNS,
    EXPONENT_SHIFT,
    FRACTION_BITS,
    LOWEST_BIT,
    ROWS,
    ZERO_EXPONENT,
    fast_tile,
)
from ammeter.hardware.kernel.general_tile import general_tile
from ammeter.hardware.kernel.lanes import WIDTH
from ammeter.hardware.units import Unit

# A slab of `a` and a panel of `b` are packed at a time, so memory use does not grow with the matrices.
_SLAB_ROWS = 1024
_SLAB_DEPTH = 1024  # a multiple of every block length

_INPUT_FRACTION_BITS = 10  # the most of any input format
_LOWEST_PRODUCT = LOWEST_BIT + 2 * _INPUT_FRACTION_BITS
_LOWEST_ADDEND = LOWEST_BIT + FRACTION_BITS
_HIGHEST = 110  # a slab's worth of such terms stays below 2**127
_NOT_FINITE = BIAS + 1
_NO_EXPONENT = 1000  # the lowest exponent of a group of zeros, and minus its highest
_CACHE_LINE_WORDS = 16

_whole: Any = np.int64  # numba compiles a function again for each bare constant that it is given


@helper
def _exponent(bits: Any, lowest: int) -> Any:
    return max(((bits >> FRACTION_BITS) & 0xFF) - BIAS, lowest)


@helper
def _is_zero(bits: Any) -> Any:
    return bits & 0x7FFFFFFF == 0


@helper
def _packed_exponent(bits: Any, lowest: int, bias: int) -> Any:
    return (ZERO_EXPONENT if _is_zero(bits) else (_exponent(bits, lowest) + bias) << EXPONENT_SHIFT) & 0xFFFF


@helper
def _gather(source: Any, packed: Any, width: int, depth: int) -> None:
    """Copy `source` into the first `width` words of `depth` rows, padding with zeros."""
    height, filled = source.shape
    for k in range(depth):
        taken = filled if k < height else 0
        for j in range(taken):
            packed[k, j] = source[k, j]
        for j in range(taken, width):
            packed[k, j] = 0


@helper
def _exponent_range(words: Any, height: int, width: int, lowest: int) -> tuple[int, int]:
    """Of the nonzero numbers in the top left corner."""
    smallest, largest = np.uint32(0xFFFFFFFF), np.uint32(0)
    for k in range(height):
        for j in range(width):
            magnitude = np.uint32(words[k, j] & 0x7FFFFFFF)
            smallest = min(smallest, np.uint32(magnitude - 1))  # zero wraps round, and drops out
            largest = max(largest, magnitude)
    if largest == 0:
        return _NO_EXPONENT, -_NO_EXPONENT
    return _exponent(np.int64(smallest) + 1, lowest), _exponent(np.int64(largest), lowest)


@helper
def _pack_a(columns_of_a: Any, packed: Any, depth: int, lowest: int) -> tuple[int, int]:
    _gather(columns_of_a, packed, _whole(ROWS), depth)
    for k in range(depth):
        for row in range(ROWS):
            packed[k, ROWS + row] = _packed_exponent(packed[k, row], lowest, _whole(0)) * 0x10001
    return _exponent_range(packed, depth, _whole(ROWS), lowest)


@helper
def _pack_b(rows_of_b: Any, packed: Any, depth: int, lowest: int) -> tuple[int, int]:
    _gather(rows_of_b, packed, _whole(COLUMNS), depth)
    for k in range(depth):
        for j in range(WIDTH):
            left = _packed_exponent(packed[k, j], lowest, _whole(BIAS))
            right = _packed_exponent(packed[k, WIDTH + j], lowest, _whole(BIAS))
            packed[k, COLUMNS + j] = right << 16 | left
    return _exponent_range(packed, depth, _whole(COLUMNS), lowest)


@helper
def _is_tame(a_range: Any, b_range: tuple[int, int], c_range: tuple[int, int]) -> Any:
    return (
        max(a_range[1], b_range[1]) < _NOT_FINITE
        and a_range[0] + b_range[0] >= _LOWEST_PRODUCT
        and c_range[0] >= _LOWEST_ADDEND
        and max(a_range[1] + b_range[1], c_range[1]) <= _HIGHEST
    )


@helper
def _aligned_words(count: int) -> Any:
    """A vector load that straddles two cache lines costs two."""
    words = np.empty(count + _CACHE_LINE_WORDS, np.int32)
    skip = -np.int64(words.ctypes.data // 4) % _CACHE_LINE_WORDS
    return words[skip : skip + count]


_OPERAND = types.Array(types.int32, 3, "A", readonly=True)
_UNIT = numba.typeof(Unit(0, 0, 0, 0, 0, 0, False))


@entry_point(types.void(_OPERAND, _OPERAND, types.int32[:, :, :], _UNIT))
def accumulate(a: Any, b: Any, c: Any, unit: Unit) -> None:
    """`c += a @ b`, for [batch, rows, columns] arrays of float32 bit patterns with any strides."""
    batches, all_rows, all_depth = a.shape
    most_depth = min(_SLAB_DEPTH, all_depth + unit.block)
    most_tiles = min(_SLAB_ROWS, all_rows) // ROWS + 1
    slab = np.empty((most_tiles, most_depth, A_WORDS), np.int32)
    slab_ranges = np.empty((most_tiles, 2), np.int64)
    panel = _aligned_words(most_depth * B_WORDS).reshape(most_depth, B_WORDS)
    tile = np.empty((ROWS, COLUMNS), np.int32)
    scratch = np.empty((3, COLUMNS))
    rows, columns = tile.shape

    for batch in range(batches):
        for top in range(0, all_rows, _SLAB_ROWS):
            tops = range(top, min(top + _SLAB_ROWS, all_rows), ROWS)
            for start in range(0, all_depth, _SLAB_DEPTH):
                stop = min(start + _SLAB_DEPTH, all_depth)
                depth = -((start - stop) // unit.block) * unit.block
                for index, i in enumerate(tops):
                    part = a[batch, i : i + ROWS, start:stop].T
                    slab_ranges[index, 0], slab_ranges[index, 1] = _pack_a(
                        part, slab[index], depth, unit.a_min_exponent
                    )
                for j in range(0, b.shape[2], COLUMNS):
                    b_range = _pack_b(
                        b[batch, start:stop, j : j + COLUMNS], panel, depth, unit.b_min_exponent
                    )
                    for index, i in enumerate(tops):
                        home = c[batch, i : i + ROWS, j : j + COLUMNS]
                        _gather(home, tile, columns, rows)
                        c_range = _exponent_range(tile, rows, columns, _whole(-BIAS))
                        if not (
                            _is_tame(slab_ranges[index], b_range, c_range)
                            and fast_tile(
                                slab[index],
                                panel,
                                tile,
                                depth,
                                unit.block,
                                unit.aligned_bits,
                                unit.result_bits,
                                unit.floor,
                                unit.half_accumulator,
                            )
                        ):
                            general_tile(slab[index], panel, tile, depth, unit, scratch)
                        for row in range(home.shape[0]):
                            for column in range(home.shape[1]):
                                home[row, column] = tile[row, column]
