"""Intervals against counting, and products against torch's own shapes and FLOP counter."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from ammeter.hardware.gpus import GPUS
from ammeter.profile.products import matmul
from ammeter.profile.roofline import floor_us
from ammeter.profile.script.tiles import usable_share
from ammeter.profile.signatures import Argument, product_of
from ammeter.profile.trace.intervals import Intervals, shared_time

quick = settings(max_examples=100, deadline=None, derandomize=True, database=None)
spans = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 9)).map(lambda s: (s[0], sum(s))), max_size=8)


def arrays(pairs):
    return np.array(pairs, dtype=float).reshape(-1, 2).T


def ticks(pairs):
    return {tick for start, end in pairs for tick in range(start, end)}


@quick
@given(spans, spans)
def test_union_overlap_and_gaps(pairs, queries):
    union = Intervals.union(*arrays(pairs))
    assert union.length == len(ticks(pairs))
    assert union.overlap(*arrays(queries)).tolist() == [len(ticks([q]) & ticks(pairs)) for q in queries]
    assert union.gaps(5, 25).length == len(ticks([(5, 25)]) - ticks(pairs))


@quick
@given(spans, spans)
def test_concurrent_intervals_share_the_clock(pairs, hidden):
    def share(pair):
        return sum(1 / sum(a <= t < b for a, b in pairs) for t in ticks([pair]) - ticks(hidden))

    shares = shared_time(*arrays(pairs), Intervals.union(*arrays(hidden)))
    assert shares.tolist() == pytest.approx([share(pair) for pair in pairs], abs=1e-9)


@quick
@given(
    *(st.integers(1, 3) for _ in range(6)),
    st.integers(0, 2),
    st.integers(5, 12),
    st.booleans(),
)
def test_convolutions_match_torch(
    inputs, outputs, groups, kernel, stride, dilation, padding, size, transposed
):
    assume(size > dilation * (kernel - 1))
    source = (2, inputs * groups, size, size + 1)
    weight = (*((inputs * groups, outputs) if transposed else (outputs * groups, inputs)), kernel, kernel)
    options = (
        [stride] * 2,
        [padding] * 2,
        [dilation] * 2,
        transposed,
        [(stride - 1) * transposed] * 2,
        groups,
    )
    with FlopCounterMode(display=False) as counter:
        result = torch.convolution(torch.zeros(source), torch.zeros(weight), None, *options)
    arguments = [Argument(source), Argument(weight), Argument(), *(Argument(value=v) for v in options)]
    product = product_of("convolution", arguments, {})
    assert (product.result, product.flops) == (result.shape, counter.get_total_flops())
    assert product.channels == min(inputs, outputs)


@pytest.mark.parametrize(
    ("source", "weight", "result", "strided", "transposed"),
    [
        ((2, 16, 56, 56), (16, 16, 3, 3), (2, 16, 56, 56), False, False),
        ((2, 16, 7, 7), (32, 16, 1, 1), (2, 32, 4, 4), True, False),
        ((2, 16, 4, 4), (32, 16, 3, 3), (2, 32, 2, 2), False, False),
        ((2, 16, 8, 8), (16, 16, 4, 4), (2, 16, 16, 16), True, True),
    ],
)
def test_a_convolutions_kind_is_inferred_where_only_shapes_were_recorded(
    source, weight, result, strided, transposed
):
    product = product_of("cudnn_convolution_backward", [*map(Argument, (source, result, weight))], {})
    assert (product.strided, product.transposed) == (strided, transposed)


def test_only_contiguous_sizes_need_alignment():
    assert matmul((25, 64), (64, 32), (64, 1), (1, 64)).misaligned("fp16") == ()
    assert matmul((64, 25), (25, 32), (1, 64), (32, 1)).misaligned("fp16") == ()
    assert matmul((32, 64), (64, 100), (64, 1), (1, 64)).misaligned("fp16") == (100,)
    assert matmul((32, 64), (64, 100), (64, 1), (1, 64)).misaligned("tf32") == ()
    assert matmul((32, 100), (100, 1), (100, 1), (1, 1)).misaligned("fp16") == ()


def test_the_roofline_is_the_slower_of_arithmetic_and_memory():
    square, thin = matmul((4096, 4096), (4096, 4096)), matmul((8, 4096), (4096, 4096))
    assert floor_us(square, "fp16", GPUS["v100"]) == pytest.approx(2 * 4096**3 / 125e6)
    assert floor_us(square, "bf16", GPUS["v100"]) == pytest.approx(2 * 4096**3 / 15.7e6)
    assert floor_us(thin, "fp16", GPUS["v100"]) == pytest.approx(2 * (4096**2 + 16 * 4096) / 897e3)


@pytest.mark.parametrize(
    ("rows", "inner", "columns", "least", "most"),
    [
        (8192, 8192, 8192, 0.95, 1),
        (128 * 108, 512, 128, 1, 1),  # one tile for each multiprocessor
        (128 * 109, 512, 128, 0.5, 0.7),  # a second wave for one more
        (128, 512, 128, 0.01, 0.05),
        (128, 2**20, 128, 1, 1),  # split along the inner size
        (1, 4096, 4096, 1, 1),
    ],
)
def test_a_product_uses_only_the_multiprocessors_that_its_tiles_fill(rows, inner, columns, least, most):
    assert least <= usable_share(matmul((rows, inner), (inner, columns)), GPUS["a100"]) <= most
