"""The parameters of each GPU's tensor-core instruction.

They are those of Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores", and of Microsoft's MMA-Sim.
docs/tensor-cores.md says which of them captures from real GPUs confirm.
"""

from typing import NamedTuple

from ammeter.base.errors import UsageError
from ammeter.hardware.formats import E4M3, E5M2, FP16, FP32, TF32, Format
from ammeter.hardware.gpus import Gpu


class Unit(NamedTuple):
    """One tensor core, set up for one pair of input formats and one accumulator."""

    block: int  # products that are added in one step
    aligned_bits: int  # fraction bits of a term that survive alignment
    result_bits: int  # fraction bits of a step's result
    floor: int  # the lowest exponent that terms are aligned to
    a_min_exponent: int
    b_min_exponent: int
    half_accumulator: bool


class _Generation(NamedTuple):
    since: tuple[int, int]
    block: int  # of 16-bit inputs; TF32 has half as many, and 8-bit inputs twice as many
    aligned_bits: int
    fp8_bits: int | None  # replaces both aligned_bits and result_bits
    floor: int
    half_floor: int


_GENERATIONS = (
    _Generation((7, 0), 4, 23, None, -131, -19),  # Volta
    _Generation((7, 5), 8, 24, 13, -132, -20),  # Turing, Ampere, Ada
    _Generation((9, 0), 16, 25, 13, -133, -21),  # Hopper
    _Generation((10, 0), 16, 25, None, -133, -21),  # Blackwell
)
_FP8 = (E4M3, E5M2)


def find_unit(gpu: Gpu, format: Format, format_b: Format | None = None, accumulator: Format = FP32) -> Unit:
    format_b = format_b or format
    if format.name not in gpu.formats:
        raise UsageError(f"the {gpu.name}'s tensor cores read {', '.join(gpu.formats)}, not {format.name}")
    if format_b != format and not (format in _FP8 and format_b in _FP8):
        raise UsageError(f"tensor cores cannot multiply {format.name} by {format_b.name}")
    half = accumulator == FP16
    if accumulator != FP32 and not (half and format in (FP16, *_FP8)):
        raise UsageError(f"tensor cores cannot accumulate {format.name} products in {accumulator.name}")

    generation = [generation for generation in _GENERATIONS if generation.since <= gpu.capability][-1]
    block, aligned_bits, result_bits = generation.block, generation.aligned_bits, accumulator.fraction_bits
    if format == TF32:
        block //= 2
    elif format in _FP8:
        block *= 2
        if generation.fp8_bits:
            aligned_bits, result_bits = generation.fp8_bits, min(generation.fp8_bits, result_bits)
    floor = generation.half_floor if half else generation.floor
    return Unit(block, aligned_bits, result_bits, floor, format.min_exponent, format_b.min_exponent, half)
