"""Inner products captured on real GPUs by Faizan A. Khattak and Mantas Mikaitis."""

from pathlib import Path

import numpy as np
import pytest
import torch

from ammeter import tensor_core_mm
from ammeter.hardware.exact_matmul import exact_matmul
from ammeter.hardware.formats import FORMATS, FP16
from ammeter.hardware.gpus import GPUS
from ammeter.hardware.reference import inner_product
from ammeter.hardware.units import find_unit

pytest.importorskip("numba")

CAPTURES = Path(__file__).resolve().parents[3] / "shared" / "data" / "tensor-cores"
pytestmark = pytest.mark.skipif(not CAPTURES.is_dir(), reason=f"the captures are not in {CAPTURES}")
OUTPUTS = [
    (path.stem, key[2:]) for path in sorted(CAPTURES.glob("*.npz")) for key in np.load(path) if "d_" in key
]


def ran_on_the_fp16_unit(name, accumulator):
    """`mma.sync` has no native 8-bit path from Hopper on."""
    gpu, format = name.split("_")
    return format in ("e4m3", "e5m2") and (
        gpu == "b200" or (gpu in ("h100", "h200") and accumulator == "fp16")
    )


def load(name, accumulator):
    arrays = np.load(CAPTURES / f"{name}.npz")
    a, b, c, d = (
        torch.from_numpy(arrays[key].view(np.float32)) for key in ("a", "b", "c", f"d_{accumulator}")
    )
    gpu, format = name.replace("ada", "rtx4090").split("_")
    if gpu in ("h100", "h200") and format in ("e4m3", "e5m2") and accumulator == "fp32":
        c = torch.zeros_like(c)  # the capture did not use it
    return GPUS[gpu], FORMATS[format], a, b, c, d


def row_by_row(a, b, c, **settings):
    return exact_matmul(a[:, None], b[:, :, None], c[:, None, None], **settings).flatten()


def bits(tensor):
    return tensor.view(torch.int32).tolist()


@pytest.mark.parametrize(("name", "accumulator"), [o for o in OUTPUTS if not ran_on_the_fp16_unit(*o)])
def test_native_paths_match_bit_for_bit(name, accumulator):
    gpu, format, a, b, c, d = load(name, accumulator)
    kept_in = FORMATS[accumulator]
    assert bits(row_by_row(a, b, c, gpu=gpu, format=format, accumulator=kept_in)) == bits(d)

    a, b, c, d = a[:50], b[:50], c[:50], d[:50]
    square = tensor_core_mm(a, b.T, c.diag(), gpu=gpu.name, format=format.name, accumulator=accumulator)
    assert bits(square.diag()) == bits(d)
    unit = find_unit(gpu, format, accumulator=kept_in)
    rows = zip(a.tolist(), b.tolist(), c.to(kept_in.dtype).tolist(), strict=True)
    assert [inner_product(*row, unit) for row in rows] == d.tolist()


@pytest.mark.parametrize(("name", "accumulator"), [o for o in OUTPUTS if ran_on_the_fp16_unit(*o)])
def test_the_other_captures_are_two_fp16_products(name, accumulator):
    gpu, _, a, b, c, d = load(name, accumulator)
    kept_in = FORMATS[accumulator]
    first = torch.arange(32) % 4 < 2
    total = torch.zeros_like(c)
    for half in (first, ~first):
        total = row_by_row(a[:, half], b[:, half], total, gpu=gpu, format=FP16, accumulator=kept_in)
    assert bits((total.to(kept_in.dtype) + c.to(kept_in.dtype)).float()) == bits(d)
