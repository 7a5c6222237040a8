import math
from fractions import Fraction

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ammeter.base.errors import UsageError
from ammeter.hardware.formats import E4M3, FORMATS, TF32, find_format, round_tf32, round_to
from ammeter.hardware.gpus import GPUS


def nearest_tf32(value, ties_to_even):
    if not math.isfinite(value):
        return value
    step = Fraction(2) ** (max(math.frexp(value)[1] - 1, -126) - 10)
    steps = abs(Fraction(value)) / step
    magnitude = float((round(steps) if ties_to_even else math.floor(steps + Fraction(1, 2))) * step)
    return math.copysign(magnitude if magnitude <= TF32.largest else math.inf, value)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(-(2**18), 2**18 - 1), st.sampled_from([0, 1, 0xFFF, 0x1000, 0x1001, 0x1FFF]))
@example(0x3FFFF, 0x1FFF)  # a NaN that the carry would turn into zero
@example(0x3FC00, 1)  # a NaN that the mask would turn into infinity
@example(0x3FBFF, 0x1000)  # rounds up to infinity
def test_tf32_is_the_nearest_number(kept, dropped):
    value = torch.tensor([kept << 13 | dropped], dtype=torch.int32).view(torch.float32)
    for gpu, ties_to_even in (("a100", False), ("h100", True)):
        assert repr(round_tf32(value, gpu).item()) == repr(nearest_tf32(value.item(), ties_to_even))


def test_tf32_keeps_the_layout_and_leaves_its_input_alone():
    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last).requires_grad_()
    before = image.detach().clone()
    rounded = round_tf32(image, "a100")
    assert rounded.stride() == image.stride()
    assert torch.equal(image, before)
    assert not torch.equal(rounded, before)


def test_only_float32_rounds_to_tf32():
    with pytest.raises(TypeError, match="float64"):
        round_tf32(torch.ones(2, dtype=torch.float64), "a100")


@pytest.mark.parametrize("format", [f for f in FORMATS.values() if f is not TF32], ids=lambda f: f.name)
def test_formats_agree_with_torch(format):
    info = torch.finfo(format.dtype)
    assert (format.largest, format.smallest_normal, format.epsilon) == (info.max, info.tiny, info.eps)
    tiny = torch.tensor([format.smallest, format.smallest / 2], dtype=torch.float64)
    assert tiny.to(format.dtype).double().tolist() == [format.smallest, 0]


def test_e4m3_saturates():
    assert round_to(torch.tensor([1e9, -math.inf]), E4M3, GPUS["h100"]).tolist() == [448, -448]


def test_an_unknown_format_lists_the_known_ones():
    with pytest.raises(UsageError, match=r"'int4'.*bf16"):
        find_format("int4")
