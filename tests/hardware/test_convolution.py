import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ammeter.hardware import exact_convolution as convolution_module
from ammeter.hardware.exact_ops import exact_convolution, exact_convolution_backward
from ammeter.hardware.formats import FP16
from ammeter.hardware.gpus import GPUS
from ammeter.hardware.reference import inner_product
from ammeter.hardware.units import find_unit

pytest.importorskip("numba")

A100 = {"gpu": GPUS["a100"], "format": FP16}
ALL = [True] * 3


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.data())
def test_small_integers_give_what_torch_gives(data):
    """Their sums are exact in any order, so this checks the geometry alone."""

    def some(low, high, count):
        return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    def integers(*shape):
        return torch.randint(-4, 5, shape, dtype=torch.float64)

    dims, groups, ins, outs = some(1, 3, 4)
    transposed, batch = data.draw(st.booleans()), data.draw(st.sampled_from([2, 1, 3, 0]))
    stride, padding, dilation, taps = some(1, 3, dims), some(0, 3, dims), some(1, 2, dims), some(1, 3, dims)
    extra = [
        transposed * data.draw(st.integers(0, max(pair) - 1)) for pair in zip(stride, dilation, strict=True)
    ]
    x, bias = integers(batch, groups * ins, *some(1, 7, dims)), integers(groups * outs)
    weight = integers(groups * ins, outs, *taps) if transposed else integers(groups * outs, ins, *taps)
    geometry = stride, padding, dilation, transposed, extra, groups
    try:
        assume(torch.ops.aten.convolution(integers(1, *x.shape[1:]), weight, bias, *geometry).numel())
    except RuntimeError:
        assume(False)
    expected = torch.ops.aten.convolution(x, weight, bias, *geometry)
    assert torch.equal(exact_convolution(x, weight, bias, *geometry, **A100), expected.float())

    arguments = integers(*expected.shape), x, weight, bias.shape, *geometry, ALL
    gradients = exact_convolution_backward(*arguments, **A100)
    for actual, wanted in zip(gradients, torch.ops.aten.convolution_backward(*arguments), strict=True):
        assert torch.equal(actual, wanted.float())


def test_each_output_is_one_sum_in_the_documented_order(monkeypatch):
    monkeypatch.setattr(convolution_module, "_WINDOW_BUDGET", 1)  # as for images too large to unfold at once
    torch.manual_seed(0)
    x, weight, grad = (torch.randn(shape).half() for shape in ((19, 5, 5), (6, 5, 3), (19, 6, 3)))
    geometry = [1], [0], [1], False, [0], 1
    output = exact_convolution(x, weight, None, *geometry, **A100)
    grad_x, grad_weight, _ = exact_convolution_backward(grad, x, weight, None, *geometry, ALL, **A100)

    def dot(a, b):
        return inner_product(a.flatten().tolist(), b.flatten().tolist(), 0.0, find_unit(GPUS["a100"], FP16))

    assert output[:, 2, 1].tolist() == [dot(sample[:, 1:4].T, weight[2].T) for sample in x]
    assert grad_x[:, 4, 2].tolist() == [dot(sample.T, weight[:, 4].flip(1).T) for sample in grad]
    assert grad_weight[:, 3, 2].tolist() == [dot(grad[:, out], x[:, 3, 2:]) for out in range(6)]


def test_wrong_shapes_get_torchs_error():
    with pytest.raises(RuntimeError, match="to have 4 channels"):
        exact_convolution(
            torch.ones(1, 3, 5), torch.ones(2, 4, 3), None, [1], [0], [1], False, [0], 1, **A100
        )
