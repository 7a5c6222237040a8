"""CUDA's autocast policy. Fake CUDA tensors run torch's real one with no GPU, and serve as the reference."""

import itertools
from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ammeter.base.torch_private.interception import cuda_autocast_operators, operator_named
from ammeter.hardware.gpus import find_gpu
from ammeter.virtual.device import virtual_gpu
from tests.virtual.autocast_samples import GPU_ONLY, LEFT_ALONE, SAMPLES, Index, T

pytestmark = pytest.mark.cuda_build


def built(spec, dtypes):
    if isinstance(spec, T):
        return torch.full(spec.shape, 0.5, dtype=next(dtypes), device="cuda")
    if isinstance(spec, Index):
        return torch.full(spec.shape, spec.value, device="cuda")
    return [built(item, dtypes) for item in spec] if isinstance(spec, list | tuple) else spec


@contextmanager
def cuda_autocast(dtype):
    """`torch.autocast` switches itself off where there is no GPU."""
    before = torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", True)
    torch.set_autocast_dtype("cuda", dtype)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", before)


def result_types(low):
    """For each operator, on inputs in low precision, in float32, in both, and in float64."""
    inputs = [(low,), (torch.float32,), (low, torch.float32), (torch.float64,)]
    types = {}
    for (name, spec), dtypes in itertools.product({**SAMPLES, **LEFT_ALONE}.items(), inputs):
        if (op := operator_named(name)) is None:
            continue
        args = built(spec, itertools.cycle(dtypes))
        try:
            with cuda_autocast(low):
                types[name, dtypes] = [tensor.dtype for tensor in tree_leaves(op(*args))]
        except RuntimeError as error:
            types[name, dtypes] = str(error)
    return types


def test_there_is_a_sample_for_every_operator_that_autocast_acts_on():
    # Older releases also have overloads for named tensors, which are left uncast.
    operators = {name for name in cuda_autocast_operators() if "name" not in name}
    assert operators - GPU_ONLY - set(SAMPLES) == set()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("low", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("reference", ["fake", pytest.param("real", marks=pytest.mark.gpu)])
def test_every_operator_gives_the_types_that_cuda_gives(low, reference):
    if reference == "fake":
        with FakeTensorMode(allow_fallback_kernels=False):
            expected = result_types(low)
        for name, dtypes in list(expected):
            if name == "gru_cell":  # it has no fake kernel
                expected[name, dtypes] = expected["rnn_tanh_cell", dtypes]
            if name.startswith("_convolution") and torch.__version__ < "2.13":  # nor had this, then
                expected[name, dtypes] = expected["convolution", dtypes]
            if name == "grid_sampler" and not torch.version.cuda:  # faking it takes a CUDA build
                del expected[name, dtypes]
        if torch.__version__ < "2.13":  # its CUDA builds ask the driver even for some fake tensors
            expected = {key: types for key, types in expected.items() if "CUDA driver version" not in types}
    else:
        # CUDA's `trace` calls `sum`, which autocast widens unless a dispatch mode is on.
        expected = {key: types for key, types in result_types(low).items() if key[0] != "trace"}
    with virtual_gpu(find_gpu("a100")):
        found = result_types(low)
    wrong = [f"{key}: {found[key]}, not {types}" for key, types in expected.items() if found[key] != types]
    assert not wrong, "\n".join(wrong)


def gpu(*shape):
    return torch.rand(*shape, device="cuda")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_both_spellings_cast_and_can_be_switched_off(cuda):
    a = gpu(2, 2)
    for region in (torch.autocast("cuda"), torch.amp.autocast(a.device.type), torch.cuda.amp.autocast()):
        with region:
            assert (a @ a).dtype == torch.float16 and torch.is_autocast_enabled()
            with torch.autocast("cuda", enabled=False):
                assert (a @ a).dtype == torch.float32
    assert (a @ a).dtype == torch.float32


def test_each_device_has_its_own_autocast(cuda):
    host, device = torch.rand(2, 2), gpu(2, 2)

    def types():
        return (host @ host).dtype, (device @ device).dtype

    with torch.autocast("cuda"):
        assert types() == (torch.float32, torch.float16)
        assert (torch.FloatTensor(2, 2).zero_() @ host).dtype == torch.float32
        assert host.half().softmax(0).dtype == torch.float16
    with torch.autocast("cpu"):
        assert types() == (torch.bfloat16, torch.float32)
        with torch.autocast("cuda"):
            assert types() == (torch.bfloat16, torch.float16)


class Casts(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sources, self.products = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._to_copy.default:
            self.sources.append(args[0])
        if op is torch.ops.aten.mm.default:
            self.products.append(args[0].dtype)
        return op(*args, **(kwargs or {}))


def test_another_mode_sees_one_cast_of_a_weight_and_none_of_the_emulation(cuda):
    weight, x = gpu(2, 2).requires_grad_(), gpu(2, 2).half()
    with Casts() as casts, torch.autocast("cuda"):
        x @ weight @ weight
    assert [source is weight for source in casts.sources] == [True]
    assert casts.products == [torch.float16] * 2


def cache_story(device):
    """What the weight cache does to a weight that changes. The CPU's cache is the same code as CUDA's."""
    story = []
    one = torch.ones(1, 1, device=device)
    for cached, leaf, first in itertools.product(
        [True, False], [True, False], [torch.no_grad, torch.enable_grad]
    ):
        weight = torch.ones(1, 1, device=device, requires_grad=leaf)
        with torch.autocast(device, cache_enabled=cached):
            with first(), torch.autocast(device):
                one @ weight
            weight.data += 1
            product = one @ weight
            story.append((product.item(), product.requires_grad))
        with torch.autocast(device):
            story.append((one @ weight).item())
    return story


def test_cached_weights_go_stale_until_the_outermost_region_ends(cuda):
    story = cache_story("cuda")
    assert story == cache_story("cpu")
    assert story[2:4] == [(1.0, True), 2.0]


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_run_in_half(cuda, layer):
    rnn, x = layer(4, 3, num_layers=2, bidirectional=True).cuda(), gpu(5, 2, 4)
    with torch.autocast("cuda"):
        output = rnn(x)[0]
        packed = rnn(nn.utils.rnn.pack_padded_sequence(x, [5, 3]))[0]
    assert output.dtype == packed.data.dtype == torch.float16
    torch.testing.assert_close(output.float(), rnn(x)[0], atol=5e-3, rtol=0)
    output.float().sum().backward()
    assert all(p.grad.dtype == torch.float32 and p.grad.is_cuda for p in rnn.parameters())


def test_a_custom_function_gets_its_inputs_cast_and_its_region_back(cuda):
    seen = []

    class Product(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda")
        def forward(ctx, a):
            return a @ a

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")
        def backward(ctx, grad):
            seen.append((grad.float() @ grad.float()).dtype)
            return grad

    class Wide(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, a):
            return a @ a

    with torch.autocast("cuda"):
        result = Product.apply(gpu(2, 2).requires_grad_())
        assert Wide.apply(result).dtype == torch.float32
    result.sum().backward()
    assert seen == [torch.float16]


def test_inference_mode_casts_too(cuda):
    layer = nn.Linear(2, 2).cuda()
    with torch.inference_mode(), torch.autocast("cuda"):
        result = F.relu(layer(torch.ones(3, 2).cuda()))
    assert (result.dtype, result.is_cuda) == (torch.float16, True)


def test_torchvision_operators_are_cast_for(cuda):
    ops = pytest.importorskip("torchvision.ops")
    boxes = torch.tensor([[0, 0, 0, 2, 2.0]], device="cuda")
    with torch.autocast("cuda"):
        pooled = ops.roi_align(gpu(1, 2, 4, 4).half(), boxes, 2)
        kept = ops.nms(boxes[:, 1:], gpu(1).half(), 0.5)
    assert (pooled.dtype, pooled.is_cuda, kept.is_cuda) == (torch.float16, True, True)
