import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

from ammeter.hardware.gpus import find_gpu
from ammeter.virtual.device import virtual_gpu

pytestmark = pytest.mark.cuda_build
attention = F.scaled_dot_product_attention


def heads(dtype, count=4, length=6, width=16):
    return torch.randn(2, count, length, width).to("cuda", dtype).requires_grad_()


def kernel_of(output):
    node = output.grad_fn
    while node and "Attention" not in node.name():
        node = node.next_functions[0][0] if node.next_functions else None
    return "math" if node is None else node.name().removeprefix("ScaledDotProduct").split("Attention")[0]


@pytest.mark.parametrize(
    ("gpu", "dtype", "masked", "width", "kernel"),
    [
        ("a100", torch.bfloat16, False, 16, "Flash"),
        ("a100", torch.float16, False, 12, "Flash"),
        ("a100", torch.bfloat16, True, 16, "Efficient"),
        ("a100", torch.float32, False, 16, "Efficient"),
        ("a100", torch.float32, False, 6, "math"),
        ("a100", torch.float64, False, 16, "math"),
        ("h100", torch.bfloat16, False, 16, "Cudnn"),
        ("h100", torch.float16, True, 16, "Cudnn"),
        ("h100", torch.float16, False, 12, "Flash"),
        ("h100", torch.float32, True, 16, "Efficient"),
        ("v100", torch.float16, False, 16, "Efficient"),
        ("v100", torch.bfloat16, False, 16, "math"),
    ],
)
def test_attention_gets_the_kernel_that_cuda_picks(gpu, dtype, masked, width, kernel):
    with virtual_gpu(find_gpu(gpu)):
        x, mask = heads(dtype, width=width), torch.ones(6, 6, dtype=torch.bool, device="cuda")
        assert kernel_of(attention(x, x, x, mask if masked else None, dropout_p=0.1)) == kernel


def test_a_bias_with_its_heads_innermost_gets_no_fused_kernel(cuda):
    x, bias = heads(torch.float16), torch.randn(6, 6, 4).half().cuda().permute(2, 0, 1)[None]
    assert [kernel_of(attention(x, x, x, each)) == "math" for each in (bias, bias.contiguous())] == [
        True,
        False,
    ]


def test_fused_attention_agrees_with_the_definition(cuda):
    masks = [None, "causal", "flags", "learned"]
    for dtype, mask, shared, width in itertools.product(
        (torch.float32, torch.float16), masks, (4, 2), (16, 8)
    ):
        inputs = [heads(dtype), heads(dtype, shared), heads(dtype, shared, width=width)]
        if mask == "learned":
            inputs.append(heads(dtype, 1, 6, 6))
        elif mask == "flags":
            inputs.append((torch.rand(6, 6) > 0.5).fill_diagonal_(True).cuda())
        exact = [t.detach().cpu().double().requires_grad_() if t.requires_grad else t.cpu() for t in inputs]
        direction, results = torch.randn(2, 4, 6, width), []
        for each in (inputs, exact):
            output = attention(*each, is_causal=mask == "causal", enable_gqa=True).cpu().double()
            grads = torch.autograd.grad((output * direction).sum(), [t for t in each if t.requires_grad])
            results.append([output, *(grad.cpu().double() for grad in grads)])
        tolerance = 1e-4 if dtype == torch.float32 else 1e-2
        torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_backward_drops_what_forward_dropped(cuda, dtype):
    query, value = heads(dtype, length=16), torch.eye(16).expand(2, 4, 16, 16).to("cuda", dtype).contiguous()
    value.requires_grad_()
    weights = checkpoint(attention, query / 4, query / 4, value, dropout_p=0.25, use_reentrant=False)
    weights.sum().backward()
    assert 0.2 < (weights == 0).float().mean() < 0.3
    torch.testing.assert_close(value.grad[..., 0], weights.sum(-2), atol=0.02, rtol=0.02)
    assert not torch.equal(weights, attention(query / 4, query / 4, value, dropout_p=0.25))


def test_rms_norm_is_fused_and_agrees_with_the_definition(cuda):
    x, weight = heads(torch.float32), torch.rand(6, 16).cuda().requires_grad_()
    fused = F.rms_norm(x, (6, 16), weight, 1e-5)
    plain = x * torch.rsqrt(x.square().mean((-2, -1), keepdim=True) + 1e-5) * weight
    assert "FusedRmsNorm" in fused.grad_fn.name()
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), (x, weight)) for y in (fused, plain)))


LAYERS = {
    "lstm": partial(nn.LSTM, bidirectional=True, batch_first=True),
    "projected": partial(nn.LSTM, proj_size=3, bias=False),
    "gru": partial(nn.GRU, bidirectional=True),
    "relu": partial(nn.RNN, nonlinearity="relu", batch_first=True),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("kind", LAYERS.values(), ids=LAYERS)
def test_a_recurrent_layer_is_cudnns_and_agrees_with_the_cpus(cuda, kind, is_packed):
    layer, x, results = kind(6, 4, num_layers=2), torch.randn(3, 3, 6), []
    for device in ("cpu", "cuda"):
        given = x.to(device, copy=True).requires_grad_()
        output, state = layer.to(device)(pack_padded_sequence(given, [3, 2, 1]) if is_packed else given)
        outputs = [output.data if is_packed else output, *(state if isinstance(state, tuple) else [state])]
        grads = torch.autograd.grad(sum(each.sin().sum() for each in outputs), [given, *layer.parameters()])
        results.append([each.cpu() for each in (*outputs, *grads)])
    assert "CudnnRnn" in outputs[0].grad_fn.name()
    torch.testing.assert_close(*results, atol=5e-3, rtol=5e-3)


def test_a_recurrent_layer_runs_in_float16_under_bfloat16_autocast(cuda):
    layer, x = nn.GRU(8, 8).cuda(), torch.randn(5, 2, 8).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        assert layer(x)[0].dtype == torch.float16


def test_backward_drops_what_forward_dropped_between_recurrent_layers(cuda):
    layer = nn.RNN(64, 64, num_layers=2, nonlinearity="relu", bias=False, dropout=0.5).cuda()
    for name, weight in layer.named_parameters():
        nn.init.eye_(weight) if "ih" in name else nn.init.zeros_(weight)
    x = torch.ones(4, 8, 64, device="cuda", requires_grad=True)
    output = layer(x)[0]
    assert 0.4 < (output == 0).float().mean() < 0.6
    assert torch.equal(torch.autograd.grad(output.sum(), x)[0], output)


def test_a_recurrent_layer_has_no_second_derivative(cuda):
    x = torch.randn(5, 2, 8).cuda().requires_grad_()
    (grad,) = torch.autograd.grad(nn.LSTM(8, 8).cuda()(x)[0].sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="_cudnn_rnn_backward"):
        grad.square().sum().backward()


@pytest.mark.parametrize(("kind", "kept"), [(nn.RNN, 5), (nn.LSTM, 17), (nn.GRU, 20)])
def test_a_recurrent_layer_keeps_cudnns_reserve(cuda, kind, kept):
    layer, x = kind(128, 128, num_layers=3).cuda(), torch.zeros(256, 32, 128, device="cuda")
    layer(x)[0].sum().backward()  # the libraries' lasting workspaces
    before = torch.cuda.memory_allocated()
    output = layer(x)[0]
    assert (torch.cuda.memory_allocated() - before) / output.nbytes == pytest.approx(1 + kept, rel=0.05)
