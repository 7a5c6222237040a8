"""The kernel against the reference, and both against MMA-Sim, where no capture reaches."""

import math
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ammeter.hardware import exact_matmul as matmul_module
from ammeter.hardware.exact_matmul import exact_matmul
from ammeter.hardware.formats import BF16, E4M3, E5M2, FORMATS, FP16, FP32, TF32, round_to
from ammeter.hardware.gpus import GPUS
from ammeter.hardware.reference import inner_product
from ammeter.hardware.units import find_unit

pytest.importorskip("numba")

SETUPS = [
    (GPUS[gpu], FORMATS[format], accumulator)
    for gpu in ("v100", "t4", "rtx4090", "h100", "b200")
    for format in GPUS[gpu].formats
    for accumulator in ([FP32] if format in ("bf16", "tf32") else [FP32, FP16])
]
every_setup = pytest.mark.parametrize(("gpu", "format", "accumulator"), SETUPS, ids=lambda value: value.name)


def reference(a, b, c, unit):
    rows = [
        [inner_product(row, column, start, unit) for column, start in zip(b.T.tolist(), starts, strict=True)]
        for row, starts in zip(a.tolist(), c.tolist(), strict=True)
    ]
    return torch.tensor(rows).reshape(c.shape)


def assert_same_bits(actual, expected):
    nan = expected.isnan()
    assert torch.equal(actual.isnan(), nan)
    assert actual[~nan].view(torch.int32).tolist() == expected[~nan].view(torch.int32).tolist()


def check(a, b, c, gpu, format, accumulator=FP32):
    actual = exact_matmul(a, b, c, gpu=gpu, format=format, accumulator=accumulator)
    assert_same_bits(actual, reference(a, b, c, find_unit(gpu, format, accumulator=accumulator)))
    return actual


def numbers(generator, shape, format, *, level, spread, zeros=0.0, specials=0.0):
    """Numbers of the format whose exponents lie around `level`: 0 is its smallest, 1 its largest."""

    def uniform():
        return torch.rand(shape, generator=generator, dtype=torch.float64)

    low, high = math.log2(format.smallest), math.log2(format.largest)
    exponents = (low + level * (high - low) + spread * (uniform() - 0.5)).clamp(max=high)
    values = exponents.exp2() * (uniform() - 0.5).sign() * (uniform() >= zeros)
    for special in (math.inf, -math.inf, math.nan):
        values[uniform() < specials] = special
    return round_to(values.float(), format, GPUS["h100"])


@st.composite
def problems(draw, format, accumulator):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    m, n, k = draw(st.integers(1, 5)), draw(st.integers(1, 3)), draw(st.integers(1, 70))
    mix = {
        "spread": draw(st.sampled_from([1, 6, 30, 300])),
        "zeros": draw(st.sampled_from([0, 0.3, 0.9])),
        "specials": draw(st.sampled_from([0, 0, 0.01])),
    }
    return [
        numbers(generator, shape, kind, level=draw(st.integers(0, 20)) / 20, **mix)
        for shape, kind in (((m, k), format), ((k, n), format), ((m, n), accumulator))
    ]


@every_setup
@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(data=st.data())
def test_kernel_matches_reference(gpu, format, accumulator, data):
    check(*data.draw(problems(format, accumulator)), gpu, format, accumulator)


@pytest.mark.parametrize("gpu", [GPUS["a100"], GPUS["h100"]], ids=lambda gpu: gpu.name)
@pytest.mark.parametrize("format", [BF16, TF32], ids=lambda format: format.name)
def test_every_exponent_on_either_side_of_the_fast_path(gpu, format):
    generator = torch.Generator().manual_seed(0)
    for exponent in range(-160, 132):
        a, b = (torch.randn(shape, generator=generator).sign().mul(1.5) for shape in ((1, 40), (40, 2)))
        a += torch.rand(1, 40, generator=generator) * 0.4
        a[:, 16:32] = 0  # the accumulator must cross an empty block unchanged
        a, b = (
            round_to(x * 2.0**shift, format, gpu) for x, shift in ((a, exponent // 2), (b, -(-exponent // 2)))
        )
        check(a, b, torch.zeros(1, 2), gpu, format)
        addend = torch.tensor([[1.2345678, -1.9999999]], dtype=torch.float64).mul(2.0**exponent).float()
        check(a * 0, b, addend, gpu, format)


@pytest.mark.parametrize(("gpu", "format"), [("h100", FP16), ("h100", BF16), ("b200", E4M3), ("b200", E5M2)])
@pytest.mark.parametrize("sign", [1, -1])
def test_sums_beyond_32_bits(gpu, format, sign):
    block = find_unit(GPUS[gpu], format).block
    a = torch.full((1, block), 2 - format.epsilon)
    result = check(a * sign, a.T, torch.tensor([[1.9999 * sign]]), GPUS[gpu], format)
    assert abs(result.item()) * 2**25 > 2**31


@pytest.mark.parametrize("gpu", [GPUS["v100"], GPUS["a100"], GPUS["h100"]], ids=lambda gpu: gpu.name)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_float16_accumulator_rounds_once(gpu, sign):
    def total(terms, c=0.0):
        a, b = torch.tensor(terms).T
        return check(a[None] * sign, b[:, None], torch.tensor([[c * sign]]), gpu, FP16, FP16).item() * sign

    last_bit = 2.0 ** -(find_unit(gpu, FP16).aligned_bits - 12)
    tie = [(1.5, 1.5), (2.0**-9, 1.0)]  # with c, half-way between 4 and the next float16
    assert total(tie, c=1.75) == 4
    assert total([*tie, (last_bit, 2.0**-12)], c=1.75) == 4 + 2.0**-8  # a bit that float32 does not hold
    assert total([(2.0**-12, 2.0**-13)]) == 0
    assert total([(2.0**-12, 1.5 * 2.0**-13)]) == 2.0**-24
    assert total([(15.0, 1.0)], c=65504.0) == 65504
    assert total([(16.0, 1.0), *[(0.0, 0.0)] * 20, (-4096.0, 1.0)], c=65504.0) == math.inf


def test_truncation_still_overflows_to_infinity():
    big = torch.tensor([[2.0**64]])
    assert check(big, big, torch.zeros(1, 1), GPUS["a100"], BF16).item() == math.inf
    assert check(big, big, torch.tensor([[-(2.0**127)]]), GPUS["a100"], BF16).item() == 2.0**127


def test_infinity_times_zero_is_the_hardware_nan():
    result = exact_matmul(torch.tensor([[math.inf]]), torch.zeros(1, 1), gpu=GPUS["v100"], format=FP16)
    assert result.view(torch.int32).item() == 0x7FFFFFFF


@pytest.mark.parametrize("shape", [(5, 1100, 3), (1030, 5, 35), (9, 13, 70), (70, 13, 2)])
def test_edges_of_tiles_and_slabs(shape):
    m, k, n = shape
    torch.manual_seed(0)
    a, b, c = torch.randn(k, m).half().float().T, torch.randn(k, n).half().float(), torch.randn(m, n)
    result = exact_matmul(a, b, c, gpu=GPUS["a100"], format=FP16)
    assert_same_bits(result[-12:], reference(a[-12:], b, c[-12:], find_unit(GPUS["a100"], FP16)))
    torch.testing.assert_close(result, c + a @ b, atol=1e-3, rtol=1e-4)


def test_mixed_fp8_formats_keep_their_own_subnormals():
    generator, gpu = torch.Generator().manual_seed(0), GPUS["h100"]
    a = numbers(generator, (40, 32), E4M3, level=0.1, spread=3)
    b = numbers(generator, (32, 2), E5M2, level=0.3, spread=30)
    result = exact_matmul(a, b, gpu=gpu, format=E4M3, format_b=E5M2)
    assert_same_bits(result, reference(a, b, torch.zeros(40, 2), find_unit(gpu, E4M3, E5M2)))


@pytest.mark.parametrize("shape", [(1, 70, 9), (1, 9, 100), (3, 9, 40), (13, 2, 3)])
def test_threads_change_no_bit(shape, monkeypatch):
    batch, m, n = shape
    a, b = torch.randn(batch, m, 50), torch.randn(batch, n, 50).mT
    alone = exact_matmul(a, b, gpu=GPUS["a100"], format=TF32)
    monkeypatch.setattr(matmul_module, "_PRODUCTS_PER_THREAD", 1)
    monkeypatch.setattr(matmul_module, "_SERIAL_SIZE", 100)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert torch.equal(exact_matmul(a, b, gpu=GPUS["a100"], format=TF32), alone)


@every_setup
def test_kernel_matches_mmasim(gpu, format, accumulator):
    ptx = pytest.importorskip("mmasim.nv_ptx")
    d, x = accumulator.name.replace("fp", "f"), format.name.replace("fp", "f")
    k, kind = {TF32: (8, "tf32"), FP16: (16, "f16"), BF16: (16, "f16")}.get(format, (32, "f8f6f4"))
    oracle = {
        "v100": lambda: ptx.MMA("Volta", f"m8n8k4.{d}.{x}.{x}.{d}"),
        "t4": lambda: ptx.MMA("Turing", f"m16n8k8.{d}.{x}.{x}.{d}"),
        "rtx4090": lambda: ptx.MMA("Ada Lovelace", f"m16n8k{k}.{d}.{x}.{x}.{d}"),
        "h100": lambda: ptx.WGMMA("Hopper", f"m64n8k{k}.{d}.{x}.{x}"),
        "b200": lambda: ptx.TCGen05MMA("Blackwell", f"m64n8k{k}.kind::{kind}.{d}.{x}.{x}"),
    }[gpu.name]()
    generator = torch.Generator().manual_seed(0)
    for level in (0.05, 0.25, 0.35, 0.55, 0.75, 0.95):
        mix = {"spread": 12, "zeros": 0.2, "specials": 0.001 * (level > 0.7)}
        a, b = (numbers(generator, shape, format, level=level, **mix) for shape in ((9, 64), (64, 33)))
        c = numbers(generator, (9, 33), accumulator, level=level, **mix)
        expected = oracle(a.to(format.dtype), b.to(format.dtype), c.to(accumulator.dtype)).float()
        assert_same_bits(exact_matmul(a, b, c, gpu=gpu, format=format, accumulator=accumulator), expected)


def test_a_cpu_without_wide_vectors_gives_the_same_bits(tmp_path):
    torch.manual_seed(0)
    a, b = torch.randn(21, 70), torch.randn(70, 45)
    torch.save((a, b, exact_matmul(a, b, gpu=GPUS["h100"], format=FP16)), tmp_path / "case.pt")
    script = """
import sys, torch, ammeter
from ammeter.hardware.kernel.lanes import HAS_AVX512
a, b, expected = torch.load(sys.argv[1])
assert not HAS_AVX512 and torch.equal(ammeter.tensor_core_mm(a, b, gpu="h100", format="fp16"), expected)
"""
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "case.pt"], env=environment, timeout=600)
    assert done.returncode == 0
