"""Products and convolutions, against float64 arithmetic on inputs rounded to the GPU's format."""

from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F

import ammeter
from ammeter.base.errors import UsageError
from ammeter.hardware.formats import round_tf32
from ammeter.hardware.gpus import find_gpu
from ammeter.virtual.device import virtual_gpu

pytestmark = [pytest.mark.cuda_build, pytest.mark.usefixtures("precision_flags")]

PRODUCTS = {
    "linear": (F.linear, (5, 64), (3, 64)),
    "batched": (torch.matmul, (2, 5, 64), (2, 64, 3)),
    "einsum": (lambda a, b: torch.einsum("bik,kj->bij", a, b), (2, 5, 64), (64, 3)),
    "conv1d": (F.conv1d, (2, 8, 9), (8, 8, 3)),
    "grouped": (lambda x, w: F.conv2d(x, w, stride=2, padding=1, groups=2), (2, 8, 6, 6), (8, 4, 3, 3)),
    "transposed": (F.conv_transpose3d, (1, 8, 2, 2, 2), (8, 8, 2, 2, 2)),
}
FINE = 1 + 2**-13  # float32 holds it, and TF32 makes it 1


@pytest.fixture(params=["virtual", "emulate", pytest.param("emulate on CUDA", marks=pytest.mark.gpu)])
def on(request):
    """A context manager for a GPU's arithmetic, which yields the device to use."""

    @contextmanager
    def arithmetic(name, exact=False):
        if request.param == "virtual":
            with virtual_gpu(find_gpu(name), exact=exact):
                yield "cuda"
        else:
            with ammeter.emulate(name, exact=exact):
                yield "cpu" if request.param == "emulate" else "cuda"

    torch.manual_seed(0)
    return arithmetic


def forward_and_backward(func, a, b, grad):
    a, b = a.clone().requires_grad_(), b.clone().requires_grad_()
    result = func(a, b)
    return [tensor.detach().cpu() for tensor in (result, *torch.autograd.grad(result, (a, b), grad))]


def operands(func, *shapes):
    a, b = map(torch.randn, shapes)
    return a, b, torch.randn_like(func(a, b))


@pytest.mark.parametrize("name", PRODUCTS)
def test_tf32_rounds_the_inputs_forward_and_backward(on, name):
    func = PRODUCTS[name][0]
    tensors = operands(*PRODUCTS[name])
    expected = forward_and_backward(func, *(round_tf32(t, "a100").double() for t in tensors))
    unrounded = forward_and_backward(func, *tensors)
    torch.backends.cuda.matmul.allow_tf32 = True
    with on("a100") as device:
        found = forward_and_backward(func, *(t.to(device) for t in tensors))
    for ours, right, plain in zip(found, expected, unrounded, strict=True):
        assert (ours - right).abs().max() < 2e-5 and (plain - right).abs().max() > 2e-4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", PRODUCTS)
def test_16_bit_products_are_rounded_once(on, name, dtype):
    func = PRODUCTS[name][0]
    tensors = [t.to(dtype) for t in operands(*PRODUCTS[name])]
    expected = forward_and_backward(func, *(t.double() for t in tensors))
    with on("a100") as device:
        found = forward_and_backward(func, *(t.to(device) for t in tensors))
    for ours, right in zip(found, expected, strict=True):
        assert ours.dtype == dtype
        torch.testing.assert_close(ours.double(), right, rtol=torch.finfo(dtype).eps / 2, atol=2e-5)


def uses_tf32(device):
    """Whether a matrix product does, and whether a convolution does."""
    x, one = torch.full((1, 1, 1), FINE, device=device), torch.ones(1, 1, 1, device=device)
    return (x @ one).item() == 1, F.conv1d(x, one).item() == 1


FLAGS = {
    "defaults": (lambda: None, (False, True)),
    "allow_tf32": (lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True), (True, True)),
    "cudnn off": (lambda: setattr(torch.backends.cudnn, "allow_tf32", False), (False, False)),
    "high": (lambda: torch.set_float32_matmul_precision("high"), (True, True)),
    "medium": (lambda: torch.set_float32_matmul_precision("medium"), (True, True)),
    "new matmul": (lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"), (True, True)),
    "new conv": (lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee"), (False, False)),
    "inherited": (lambda: setattr(torch.backends, "fp32_precision", "tf32"), (True, True)),
}


@pytest.mark.parametrize(("set_flag", "expected"), FLAGS.values(), ids=FLAGS)
def test_tf32_follows_the_flags_on_a_gpu_that_has_it(on, set_flag, expected):
    set_flag()
    with on("A100") as device:
        assert uses_tf32(device) == expected
    with on("v100") as device:
        assert uses_tf32(device) == (False, False)


def test_nvidias_override_switches_tf32_off(on, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    with on("a100") as device:
        assert uses_tf32(device) == (False, False)


def test_the_arithmetic_holds_in_inference_mode(on):
    with on("a100") as device, torch.inference_mode():
        assert uses_tf32(device) == (False, True)


def test_a_bias_is_never_rounded_to_tf32(on):
    with on("a100") as device:
        bias = torch.full((1,), FINE, device=device, requires_grad=True)
        result = F.conv1d(torch.zeros(1, 1, 1, device=device), torch.ones(1, 1, 1, device=device), bias)
        result.backward(result.detach())
        assert result.item() == bias.grad.item() == FINE


def test_in_place_and_out_forms_write_where_they_should(on):
    with on("v100") as device:
        a = torch.ones(2, 4096, dtype=torch.float16, device=device)
        total, out = a.new_ones(2, 2), a.new_empty(0)
        assert total.addmm_(a, a.t(), beta=4, alpha=2) is total and torch.mm(a, a.t(), out=out) is out
        assert total.tolist() == [[8192] * 2] * 2 and out.tolist() == [[4096] * 2] * 2
        with pytest.raises(RuntimeError, match="same dtype"):
            a @ a.t().float()


def test_cpu_tensors_keep_the_cpus_arithmetic_beside_a_virtual_gpu(virtual):
    assert uses_tf32("cpu") == (False, False)


@pytest.mark.parametrize("in_rnns", [True, False])
def test_recurrent_layers_follow_cudnns_flag_forward_and_backward(virtual, in_rnns):
    torch.backends.cudnn.rnn.fp32_precision = "tf32" if in_rnns else "ieee"
    torch.backends.cuda.matmul.fp32_precision = "ieee" if in_rnns else "tf32"
    rnn = torch.nn.RNN(1, 1, nonlinearity="relu", bias=False).cuda()
    torch.nn.init.constant_(rnn.weight_ih_l0, FINE)
    x, y = (torch.ones(1, 1, device="cuda", requires_grad=True) for _ in "xy")
    inside, outside = rnn(x)[0], F.linear(y, rnn.weight_ih_l0)
    (inside + outside).backward()
    rounded = [value.item() == 1 for value in (inside, x.grad, outside, y.grad)]
    assert rounded == [in_rnns, in_rnns, not in_rnns, not in_rnns]


def test_the_innermost_emulation_wins(virtual):
    with ammeter.emulate("v100"):
        assert uses_tf32("cuda") == (False, False)
        with ammeter.emulate("h100"):
            assert uses_tf32("cuda") == (False, True)


def test_emulating_an_unknown_gpu_names_the_known_ones():
    with pytest.raises(UsageError, match="choose one of v100"), ammeter.emulate("a101"):
        pass


def test_exact_products_are_the_tensor_cores_own(on):
    pytest.importorskip("numba")
    torch.backends.cuda.matmul.allow_tf32 = True
    a, b, grad = operands(torch.mm, (5, 64), (64, 3))
    bias = torch.randn(3)

    def core(a, b):
        return ammeter.tensor_core_mm(a, b, torch.zeros(len(a), b.shape[1]), gpu="a100", format="tf32")

    expected = [core(a, b) + bias, core(grad, b.t()), core(a.t(), grad)]
    assert not torch.equal(core(a, b), round_tf32(a, "a100") @ round_tf32(b, "a100"))
    with on("a100", exact=True) as device:
        tensors = [t.to(device) for t in (a, b, grad)]
        found = forward_and_backward(lambda a, b: torch.addmm(bias.to(device), a, b), *tensors)
        pointwise = F.conv1d(tensors[0].t()[None], tensors[1].t()[..., None])[0].t().cpu()
    assert all(map(torch.equal, found, expected)) and torch.equal(pointwise, core(a, b))


@pytest.mark.parametrize("exact", [False, True])
def test_fp8_products_are_scaled(exact):
    if exact:
        pytest.importorskip("numba")
    a, b = (torch.randn(16, 32).to(torch.float8_e4m3fn).float() for _ in "ab")
    product = a @ b.t()
    if exact:
        product = ammeter.tensor_core_mm(a, b.t(), torch.zeros(16, 16), gpu="h100", format="e4m3")
    with virtual_gpu(find_gpu("h100"), exact=exact):
        a, b = (t.to("cuda", torch.float8_e4m3fn) for t in (a, b))
        two = torch.full((), 2.0, device="cuda")
        found = torch._scaled_mm(a, b.t(), two, two, out_dtype=torch.float32).cpu()
    torch.testing.assert_close(found, 4 * product, rtol=0, atol=0 if exact else 1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_real_gpus_half_products_are_within_a_rounding_of_the_virtual_ones(name):
    func = PRODUCTS[name][0]
    tensors = [t.half() for t in operands(*PRODUCTS[name])]
    real = forward_and_backward(func, *(t.cuda() for t in tensors))
    with virtual_gpu(find_gpu("a100")):
        virtual = forward_and_backward(func, *(t.cuda() for t in tensors))
    torch.testing.assert_close(virtual, real, rtol=2**-10, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_large_image_is_sampled_in_16_bits(cuda, dtype):
    image, grid = torch.rand(1, 2, 400, 400).to(dtype), (torch.rand(1, 64, 64, 2) - 0.5).to(dtype)
    expected = F.grid_sample(image.float(), grid.float(), align_corners=False)
    image = image.cuda().requires_grad_()
    sampled = F.grid_sample(image, grid.cuda(), align_corners=False)
    sampled.sum().backward()
    torch.testing.assert_close(sampled.float().cpu(), expected, rtol=0, atol=0.01)
    assert image.grad.float().sum().item() == pytest.approx(expected.numel(), rel=0.02)


IDS = torch.arange(20_000) % 2
LONG_SUMS = {
    "embedding": (lambda x: F.embedding(IDS.to(x.device), x), (2, 8)),
    "embedding_bag": (lambda x: F.embedding_bag(IDS[:, None].to(x.device), x, mode="sum"), (2, 8)),
    "layer_norm": (lambda x: F.layer_norm(torch.eye(8)[IDS].to(x), (8,), x), (8,)),
    "log_softmax": (lambda x: (x / 100).log_softmax(1), (2, 100_000)),
    "nll_loss": (lambda x: F.nll_loss(x * 8, IDS.to(x.device)), (20_000, 2)),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_of_16_bit_values_are_kept_in_float32(cuda, name, dtype):
    func, shape = LONG_SUMS[name]
    values, results = (torch.rand(shape) + 0.5).to(dtype), []
    for x in (values.double().requires_grad_(), values.cuda().requires_grad_()):
        result = func(x)
        result.flatten()[::3].backward(torch.ones_like(result).flatten()[::3])
        results.append([each.detach().double().cpu() for each in (result, x.grad)])
    for expected, found in zip(*results, strict=True):
        assert (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("kind", [torch.nn.LayerNorm, torch.nn.BatchNorm1d])
def test_a_16_bit_norm_keeps_its_statistics_in_float32(cuda, kind):
    values, direction, results = (torch.randn(64, 64) + 40).bfloat16(), torch.randn(64, 64).bfloat16(), []
    for x in (values.double().requires_grad_(), values.cuda().requires_grad_()):
        norm = kind(64).to(x)
        norm(x).backward(direction.to(x))
        results.append([each.double().cpu() for each in (x.grad, norm.weight.grad, *norm.buffers())])
    for expected, found in zip(*results, strict=True):
        assert (found - expected).norm() <= 0.01 * expected.norm()
