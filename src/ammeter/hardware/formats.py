"""The floating-point formats that tensor cores read, and rounding float32 to them."""

from dataclasses import dataclass

import torch

from ammeter.base.errors import UsageError
from ammeter.hardware.gpus import Gpu, find_gpu


@dataclass(frozen=True)
class Format:
    name: str
    dtype: torch.dtype  # what a tensor in this format is stored as
    fraction_bits: int
    min_exponent: int  # of the smallest normal number
    largest: float

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def smallest(self) -> float:
        """The smallest subnormal number. Half of it, or less, rounds to zero."""
        return 2.0 ** (self.min_exponent - self.fraction_bits)

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits


FP32 = Format("fp32", torch.float32, 23, -126, (2 - 2.0**-23) * 2.0**127)
TF32 = Format("tf32", torch.float32, 10, -126, (2 - 2.0**-10) * 2.0**127)
BF16 = Format("bf16", torch.bfloat16, 7, -126, (2 - 2.0**-7) * 2.0**127)
FP16 = Format("fp16", torch.float16, 10, -14, 65504.0)
E4M3 = Format("e4m3", torch.float8_e4m3fn, 3, -6, 448.0)
E5M2 = Format("e5m2", torch.float8_e5m2, 2, -14, 57344.0)

FORMATS = {format.name: format for format in (FP32, TF32, BF16, FP16, E4M3, E5M2)}
FORMAT_OF_DTYPE = {format.dtype: format for format in FORMATS.values() if format is not TF32}

_TF32_DROPPED_BITS = FP32.fraction_bits - TF32.fraction_bits
_TF32_HALF_STEP = 1 << (_TF32_DROPPED_BITS - 1)
_TF32_MASK = -(1 << _TF32_DROPPED_BITS)


def find_format(name: str) -> Format:
    try:
        return FORMATS[name.lower()]
    except (KeyError, AttributeError):
        raise UsageError(f"unknown format {name!r}; choose one of {', '.join(FORMATS)}") from None


def round_tf32(tensor: torch.Tensor, gpu: Gpu | str) -> torch.Tensor:
    """Round float32 to TF32 as CUTLASS does: ties away from zero before Hopper, to even from then on.

    The result is a new float32 tensor with the same layout, on the same device, outside autograd.
    """
    if tensor.dtype != torch.float32:
        raise TypeError(f"only float32 can be rounded to TF32, not {tensor.dtype}")
    gpu = find_gpu(gpu) if isinstance(gpu, str) else gpu
    tensor = tensor.detach().resolve_neg()
    bits = tensor.view(torch.int32)
    if gpu.capability < (9, 0):
        rounded = bits + _TF32_HALF_STEP
    else:
        rounded = (bits >> _TF32_DROPPED_BITS).bitwise_and_(1).add_(bits).add_(_TF32_HALF_STEP - 1)
    result = rounded.bitwise_and_(_TF32_MASK).view(torch.float32)
    # The carry turns some NaNs into zero or infinity. On the CPU one sum rules NaN out, which is cheaper than
    # selecting; on a GPU, reading that sum would drain the queue.
    if tensor.is_cpu and not tensor.sum().isnan():
        return result
    return result.masked_fill_(tensor.isnan(), torch.nan)


def round_to(tensor: torch.Tensor, format: Format, gpu: Gpu) -> torch.Tensor:
    """The values of `tensor` once rounded to `format`, as float32."""
    if format is TF32:
        return round_tf32(tensor.float(), gpu)
    tensor = tensor.detach()
    if format is E4M3 and tensor.dtype != E4M3.dtype:
        # e4m3 has no infinity. The GPU's conversion saturates; only some releases of torch do.
        tensor = tensor.float().clamp(-E4M3.largest, E4M3.largest)
    return tensor.to(format.dtype).float().resolve_neg()
