"""The exact arithmetic, reached through `emulate` and `ammeter run --exact`."""

import subprocess
import sys
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from ammeter import emulate, tensor_core_mm

pytest.importorskip("numba")


@pytest.mark.parametrize(
    ("gpu", "format", "dtype"), [("v100", "fp16", torch.half), ("h100", "bf16", torch.bfloat16)]
)
def test_a_linear_layer_forward_and_backward(gpu, format, dtype):
    torch.manual_seed(0)
    x, weight, grad = (torch.randn(shape).to(dtype) for shape in ((96, 700), (80, 700), (96, 80)))
    with emulate(gpu, exact=True):
        output = F.linear(x.requires_grad_(), weight.requires_grad_())
        output.backward(grad)
    product = partial(tensor_core_mm, gpu=gpu, format=format)
    assert torch.equal(output, product(x, weight.T).to(dtype))
    assert torch.equal(x.grad, product(grad, weight).to(dtype))
    assert torch.equal(weight.grad, product(grad.T, x).to(dtype))
    assert not torch.equal(output, (x.double() @ weight.double().T).to(dtype))


def test_a_tf32_convolution_forward_and_backward():
    torch.manual_seed(0)
    x, weight, grad = torch.randn(1, 40, 50), torch.randn(30, 40, 1), torch.randn(1, 30, 50)
    with emulate("a100", exact=True):
        output = F.conv1d(x.requires_grad_(), weight.requires_grad_())
        output.backward(grad)
    product = partial(tensor_core_mm, gpu="a100", format="tf32")
    assert torch.equal(output[0], product(weight[..., 0], x[0]))
    assert torch.equal(x.grad[0], product(weight[..., 0].T, grad[0]))
    assert torch.equal(weight.grad[..., 0], product(grad[0], x[0].T))


def test_an_fp8_product():
    a, b = torch.randn(16, 64).to(torch.float8_e4m3fn), torch.randn(16, 64).to(torch.float8_e4m3fn).T
    one = torch.ones(())
    with emulate("h100", exact=True):
        result = torch._scaled_mm(a, b, one, one, out_dtype=torch.float32)
    assert torch.equal(result, tensor_core_mm(a, b, gpu="h100", format="e4m3"))


def test_run_exact(tmp_path):
    (tmp_path / "product.py").write_text(
        "import torch, ammeter\n"
        "torch.backends.cuda.matmul.allow_tf32 = True\n"
        "a = torch.randn(64, 64, device='cuda')\n"
        "print(torch.equal(a @ a, ammeter.tensor_core_mm(a, a, gpu='h100', format='tf32')))\n"
    )
    command = [sys.executable, "-m", "ammeter", "run", "--gpu", "h100", "--exact", "product.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.stdout == "True\n", done.stderr
