"""Batched matrix products on torch tensors, as a tensor core computes them."""

import math
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

import torch

from ammeter.base.errors import UsageError
from ammeter.hardware.formats import FP32, Format, round_to
from ammeter.hardware.gpus import Gpu
from ammeter.hardware.units import Unit, find_unit

_PRODUCTS_PER_THREAD = 1 << 24  # about a millisecond: less does not pay for starting a thread
_SERIAL_SIZE = 1 << 15  # torch shares out no operation on fewer numbers than this


def require_exact(gpu: Gpu) -> None:
    if find_spec("numba") is None:
        raise UsageError(f"exact {gpu.name} arithmetic needs numba: pip install numba")


def exact_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    c: torch.Tensor | None = None,
    *,
    gpu: Gpu,
    format: Format,
    format_b: Format | None = None,
    accumulator: Format = FP32,
) -> torch.Tensor:
    """`c + a @ b` as float32, outside autograd. Batch dimensions broadcast; inputs are rounded first."""
    unit = find_unit(gpu, format, format_b, accumulator)
    require_exact(gpu)
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-2]:
        raise RuntimeError(f"matrices of shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = torch.empty(*batch, a.shape[-2], b.shape[-1], dtype=torch.float32, device="cpu")
    result.numpy()[...] = 0 if c is None else _rounded(c, accumulator, gpu).numpy()

    def stacked(matrices: torch.Tensor) -> torch.Tensor:
        return matrices.expand(*batch, -1, -1).reshape(math.prod(batch), *matrices.shape[-2:])

    operands = _rounded(a, format, gpu), _rounded(b, format_b or format, gpu), result
    add_product(*map(stacked, operands), unit=unit)
    return result.to(a.device)


def _rounded(tensor: torch.Tensor, format: Format, gpu: Gpu) -> torch.Tensor:
    """On the CPU, and without waking torch's threads: they would spin on, in the way of the kernel's."""
    tensor = tensor.detach().cpu()
    if tensor.numel() < _SERIAL_SIZE or torch.get_num_threads() == 1 or format == FP32:
        return round_to(tensor, format, gpu)
    if not tensor.is_contiguous():
        is_transposed = tensor.ndim > 1 and tensor.mT.is_contiguous()
        return _rounded(tensor.mT, format, gpu).mT if is_transposed else round_to(tensor, format, gpu)
    result = torch.empty_like(tensor, dtype=torch.float32)
    for part, source in zip(*(t.view(-1).split(_SERIAL_SIZE - 1) for t in (result, tensor)), strict=True):
        part.copy_(round_to(source, format, gpu))
    return result


def add_product(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, *, unit: Unit) -> None:
    """`c += a @ b`, for three-dimensional float32 CPU tensors that are already exact in their formats."""
    from ammeter.hardware.kernel.fast_tile import COLUMNS, ROWS
    from ammeter.hardware.kernel.product import accumulate

    def tiles(rows: int, columns: int) -> int:
        return math.ceil(rows / ROWS) * math.ceil(columns / COLUMNS)

    left, right, out = (tensor.view(torch.int32).numpy() for tensor in (a, b, c))
    batches, rows, columns = out.shape
    if tiles(columns, rows) * 1.25 < tiles(
        rows, columns
    ):  # a narrow result fills the lanes better on its side
        left, right, out = right.swapaxes(1, 2), left.swapaxes(1, 2), out.swapaxes(1, 2)
        unit = unit._replace(a_min_exponent=unit.b_min_exponent, b_min_exponent=unit.a_min_exponent)

    threads = min(torch.get_num_threads(), batches * rows * columns * a.shape[2] // _PRODUCTS_PER_THREAD)
    if threads < 2:
        accumulate(left, right, out, unit)
        return
    first, *others = _share_out(left, right, out, threads, ROWS, COLUMNS)
    # Threads of our own, started per call, survive a fork; numba's pool does not.
    with ThreadPoolExecutor(threads - 1) as pool:
        futures = [pool.submit(accumulate, *share, unit) for share in others]
        accumulate(*first, unit)
        for future in futures:
            future.result()


def _share_out(
    a: Any, b: Any, c: Any, threads: int, tile_rows: int, tile_columns: int
) -> list[tuple[Any, Any, Any]]:
    """Split the result, never the sum, so that the number of threads cannot change a bit."""

    def parts(length: int, multiple: int) -> list[slice]:
        step = math.ceil(length / threads / multiple) * multiple
        return [slice(start, start + step) for start in range(0, length, step)]

    batches, rows, columns = c.shape
    if batches % threads == 0 or batches >= 4 * threads:
        return [(a[part], b[part], c[part]) for part in parts(batches, 1)]
    if rows >= columns:
        return [(a[:, part], b, c[:, part]) for part in parts(rows, tile_rows)]
    return [(a, b[:, :, part], c[:, :, part]) for part in parts(columns, tile_columns)]
