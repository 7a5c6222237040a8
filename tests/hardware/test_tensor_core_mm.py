from functools import partial

import pytest
import torch

from ammeter import tensor_core_mm
from ammeter.base.errors import UsageError
from ammeter.hardware import exact_matmul

pytest.importorskip("numba")

on_a100 = partial(tensor_core_mm, gpu="A100", format="tf32")


def test_gradients_run_on_the_tensor_core():
    a, b, c = (torch.randn(shape, requires_grad=True) for shape in ((5, 9), (9, 7), (5, 7)))
    grad = torch.randn(5, 7)
    on_a100(a, b, c).backward(grad)
    assert torch.equal(a.grad, on_a100(grad, b.T))
    assert torch.equal(b.grad, on_a100(a.T, grad))
    assert torch.equal(c.grad, grad)


def test_inputs_are_rounded_and_left_alone():
    a, c = torch.tensor([[1024.5]]), torch.zeros(1, 1)
    assert on_a100(a, torch.ones(1, 1), c).item() == 1025
    assert tensor_core_mm(a, torch.ones(1, 1), c, gpu="h100", format="tf32").item() == 1024
    assert (a.item(), c.item()) == (1024.5, 0)


@pytest.mark.parametrize(("m", "k", "n"), [(0, 3, 2), (2, 0, 3), (2, 3, 0)])
def test_empty_matrices(m, k, n):
    c = torch.randn(m, n)
    assert torch.equal(on_a100(torch.ones(m, k), torch.ones(k, n), c), c)


def test_autocast_and_the_default_dtype_change_nothing():
    a = torch.randn(3, 3)
    expected = on_a100(a, a)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            assert torch.equal(on_a100(a, a), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gpu": "gtx1080"}, "unknown GPU"),
        ({"gpu": "v100"}, "read fp16, not tf32"),
        ({"format": "fp32"}, "not fp32"),
        ({"format": "e4m3"}, "not e4m3"),
        ({"accumulator": "fp16"}, "cannot accumulate tf32 products in fp16"),
        ({"a": torch.ones(3)}, "a must be a floating-point matrix"),
        ({"b": torch.ones(3, 4, dtype=torch.int32)}, "b must be a floating-point matrix"),
        ({"b": torch.ones(2, 4)}, "inner sizes differ"),
        ({"c": torch.ones(1, 4)}, r"c is \[1, 4\]"),
    ],
)
def test_a_wrong_call_names_its_cause(change, message):
    with pytest.raises(UsageError, match=message):
        on_a100(**{"a": torch.ones(2, 3), "b": torch.ones(3, 4), **change})


def test_without_numba_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(exact_matmul, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="pip install numba"):
        on_a100(torch.ones(1, 1), torch.ones(1, 1))
