"""Experiments follow a run through the kernels that only CUDA has."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from ammeter.base.torch_private.interception import TorchDispatchMode, name_of, tree_leaves
from ammeter.dataflow.subscriptions import Operation
from ammeter.dataflow.tags import UNKNOWN
from ammeter.experiments.branch import Branch
from ammeter.experiments.host_kernels import KERNELS

aten = torch.ops.aten


def operation(op, args, kwargs=None):
    return Operation(name_of(op), args, kwargs or {}, (), None, UNKNOWN, False, op)


def assert_branch_gives(expected, op, *args, **kwargs):
    branch, results = Branch(), [torch.zeros_like(each) for each in expected]
    keep = branch.follow(operation(op.default, args, kwargs))
    assert not branch.void
    keep(results)
    torch.testing.assert_close([branch.value_of(each) for each in results], [e.detach() for e in expected])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("mode", "kind"), [(0, partial(nn.RNN, nonlinearity="relu")), (1, nn.RNN), (2, nn.LSTM), (3, nn.GRU)]
)
def test_recurrent_layers(mode, kind, bias, is_packed):
    layer = kind(3, 4, num_layers=2, bias=bias, batch_first=True, bidirectional=True)
    x, hx, cx = torch.randn(2, 5, 3), torch.randn(4, 2, 4), torch.randn(4, 2, 4) if mode == 2 else None
    x = pack_padded_sequence(x, [5, 3], batch_first=True) if is_packed else x
    output, state = layer(x, hx if cx is None else (hx, cx))
    weights, sizes = [w.detach() for w in layer.parameters()], x.batch_sizes.tolist() if is_packed else []
    expected = [output.data, *([state] if cx is None else state)]
    settings = mode, 4, 0, 2, not is_packed, 0.5, True, True, sizes, None
    assert_branch_gives(
        expected, aten._cudnn_rnn, x.data, weights, len(weights) // 4, None, hx, cx, *settings
    )


def test_recurrent_cells():
    x, hx, cx = torch.randn(2, 3), torch.randn(2, 4), torch.randn(2, 4)
    lstm, gru = nn.LSTMCell(3, 4), nn.GRUCell(3, 4, bias=False)
    gates = x @ lstm.weight_ih.T, hx @ lstm.weight_hh.T
    assert_branch_gives(lstm(x, (hx, cx)), aten._thnn_fused_lstm_cell, *gates, cx, lstm.bias_ih, lstm.bias_hh)
    assert_branch_gives(
        [gru(x, hx)], aten._thnn_fused_gru_cell, x @ gru.weight_ih.T, hx @ gru.weight_hh.T, hx
    )


def test_batch_norm():
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in ((4, 3, 5), 3, 3))
    running, grad = (torch.zeros(3), torch.ones(3)), torch.randn(4, 3, 5)
    results = aten.native_batch_norm(x, weight, bias, None, None, True, 0.1, 1e-5)
    assert_branch_gives(results, aten.cudnn_batch_norm, x, weight, bias, *running, True, 0.1, 1e-5)
    assert not running[0].any()
    grads = torch.autograd.grad(results[0], (x, weight, bias), grad)
    saved = *running, *results[1:], 1e-5, torch.empty(0)
    assert_branch_gives(grads, aten.cudnn_batch_norm_backward, x, grad, weight, *saved)


def test_cudnns_attention():
    inputs = [torch.randn(2, heads, 5, 8, requires_grad=True) for heads in (4, 2, 2)]
    output = F.scaled_dot_product_attention(*inputs, is_causal=True, scale=0.3, enable_gqa=True)
    op = aten._scaled_dot_product_cudnn_attention
    assert_branch_gives([output], op, *inputs, None, True, 0.5, True, scale=0.3)
    grad, unused = torch.randn_like(output), torch.zeros(1)
    saved = unused, unused, unused, unused, None, None, None, 5, 5, 0.0, True
    op = aten._scaled_dot_product_cudnn_attention_backward
    assert_branch_gives(torch.autograd.grad(output, inputs, grad), op, grad, *inputs, *saved, scale=0.3)


class HeldAgainstTheBranch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        branch = Branch()
        keep = name_of(op) in KERNELS and branch.follow(operation(op, args, kwargs))
        result = op(*args, **(kwargs or {}))
        if keep:
            keep(result)
            self.seen.add(name_of(op))
            for each in filter(branch.twin_of, tree_leaves(result)):
                torch.testing.assert_close(branch.value_of(each), each.float().cpu(), rtol=0.02, atol=0.02)
        assert not branch.void
        return result


@pytest.mark.gpu
def test_each_stands_for_the_real_kernel():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    x = torch.randn(2, 4, 32, 64, device="cuda", requires_grad=True)
    rows = x[:, 0]
    with HeldAgainstTheBranch() as held:
        for backend in (
            SDPBackend.FLASH_ATTENTION,
            SDPBackend.EFFICIENT_ATTENTION,
            SDPBackend.CUDNN_ATTENTION,
        ):
            with sdpa_kernel(backend):
                F.scaled_dot_product_attention(*[x.half()] * 3, is_causal=True).sum().backward()
        for layer in (nn.BatchNorm2d(4), nn.RMSNorm(64)):
            (layer.cuda()(x) * x).sum().backward()
        F.grid_sample(x, x[..., :2].tanh(), align_corners=True)
        nn.LSTM(64, 8, 2, batch_first=True, proj_size=4).cuda()(rows)[0].sum().backward()
        nn.GRU(64, 8, bidirectional=True).cuda()(pack_padded_sequence(rows, [32, 7], batch_first=True))
        for cell in (nn.LSTMCell(64, 8), nn.GRUCell(64, 8)):
            cell.cuda()(rows[0])
    assert held.seen == KERNELS.keys()
