"""Where tensors are, and how they move."""

import copy
import gc
import io
import pickle
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.data import DataLoader, TensorDataset

pytestmark = pytest.mark.cuda_build
GPU = torch.device("cuda:0")


def gpu(*shape):
    return torch.rand(*shape, device="cuda")


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


def under_default_device(make):
    torch.set_default_device("cuda")
    try:
        return make()
    finally:
        torch.set_default_device(None)


def in_device_block(make):
    with torch.device("cuda"):
        return make()


def under_default_type(make):
    torch.set_default_tensor_type(torch.cuda.FloatTensor)
    try:
        return make()
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)


def script_saved_and_loaded(module, device):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(module), file)
    file.seek(0)
    return torch.jit.load(file, map_location=device)


def scripted_factory(device: torch.device):
    return torch.ones(2, device=device)


def flex_gradient():
    heads = gpu(1, 1, 16, 16).requires_grad_()
    flex_attention(heads, heads, heads, lambda score, b, h, i, j: score + (i - j)).sum().backward()
    return heads.grad


class Subclass(torch.Tensor):
    pass


def packed(enforce_sorted=False):
    return nn.utils.rnn.pack_padded_sequence(gpu(3, 2, 4), [2, 3], enforce_sorted=enforce_sorted)


ON_THE_GPU = {
    "cuda": lambda: torch.ones(2).cuda(),
    "cuda by index": lambda: torch.ones(2).cuda(0, non_blocking=True),
    "to string": lambda: torch.ones(2).to("cuda", torch.half, True),
    "to index": lambda: torch.ones(2).to(0),
    "to keywords": lambda: torch.ones(2).to(device=GPU, non_blocking=True),
    "to tensor": lambda: torch.ones(2).to(gpu(1)),
    "device from index": lambda: torch.ones(2, device=torch.device(0)),
    "type_as": lambda: torch.ones(2).type_as(gpu(1)),
    "type class": lambda: torch.ones(2).type(torch.cuda.HalfTensor),
    "type name": lambda: torch.ones(2).type(gpu(1).type()),
    "legacy constructor": lambda: torch.cuda.FloatTensor([1, 2]),
    "tensor": lambda: torch.tensor([1, 2], device="cuda"),
    "tensor of tensor": lambda: torch.tensor(gpu(2)),
    "as_tensor": lambda: torch.as_tensor(np.ones(2), dtype=torch.float32, device="cuda"),
    "like": lambda: torch.randn_like(gpu(2)),
    "like, moved": lambda: torch.zeros_like(torch.ones(2), device="cuda"),
    "new_tensor": lambda: gpu(2).new_tensor([1.0]),
    "new": lambda: gpu(2).new(3),
    "empty": lambda: torch.empty(0, device="cuda"),
    "view": lambda: gpu(4)[1:].view(3, 1),
    "several results": lambda: gpu(4).sort().indices,
    "with a CPU scalar": lambda: torch.tensor(2.0) * gpu(3),
    "one_hot": lambda: F.one_hot(torch.arange(3, device="cuda")),
    "module": lambda: nn.Linear(2, 2).cuda().weight,
    "module to": lambda: nn.BatchNorm1d(2).to("cuda", torch.half).running_mean,
    "module made there": lambda: nn.Linear(2, 2, device="cuda").bias,
    "module from meta": lambda: nn.Linear(2, 2, device="meta").to_empty(device="cuda").bias,
    "lazy module": lambda: nn.LazyLinear(2).cuda()(gpu(1, 3)),
    "default device": lambda: under_default_device(lambda: nn.Linear(2, 2)(torch.tensor([1.0, 2.0]))),
    "device block": lambda: in_device_block(lambda: nn.Embedding(2, 2).weight),
    "deep copy": lambda: copy.deepcopy(nn.BatchNorm1d(2).cuda()).running_var,
    "pickle": lambda: pickle.loads(pickle.dumps(gpu(2))),
    "load": lambda: saved_and_loaded({"w": gpu(2)})["w"],
    "load, mapped": lambda: saved_and_loaded(torch.ones(2), map_location=GPU),
    "load, by function": lambda: saved_and_loaded(torch.ones(2), map_location=lambda s, _: s.cuda(0)),
    "sparse": lambda: torch.eye(2).to_sparse().cuda() @ gpu(2, 2),
    "sparse made there": lambda: torch.sparse_coo_tensor([[0]], torch.ones(1), device="cuda").to_dense(),
    "vmap": lambda: torch.vmap(lambda row: row + torch.ones(2, device=row.device))(gpu(3, 2)),
    "distribution": lambda: torch.distributions.Normal(gpu(2), 1.0).sample((3,)),
    "packed": lambda: nn.utils.rnn.pad_packed_sequence(nn.LSTM(4, 2).cuda()(packed())[0])[0],
    "generator": lambda: torch.randn(2, device="cuda", generator=torch.Generator("cuda").manual_seed(1)),
    "CPU index": lambda: gpu(3)[torch.tensor([True, False, True])],
    "subclass": lambda: Subclass(gpu(2)),
    "DLPack": lambda: torch.from_dlpack(gpu(2)),
    "scripted factory": lambda: torch.jit.script(scripted_factory)(GPU),
    "script loaded": lambda: script_saved_and_loaded(nn.Linear(2, 2), GPU).weight,
    "default type": lambda: under_default_type(lambda: torch.Tensor([1]) + torch.ones(1)),
    "condition": lambda: torch.cond(gpu(1)[0] > 0, torch.sin, torch.cos, (gpu(2),)),
    "flex attention": flex_gradient,
    "scripted": lambda: torch.jit.script(nn.Linear(2, 2).cuda())(gpu(2)),
}
ON_THE_CPU = {
    "cpu": lambda: gpu(2).cpu(),
    "to string": lambda: gpu(2).to("cpu"),
    "to device": lambda: gpu(2).to(torch.device("cpu")),
    "type class": lambda: gpu(2).type(torch.LongTensor),
    "like, moved": lambda: torch.zeros_like(gpu(2), device="cpu"),
    "tensor of scalars": lambda: torch.tensor([gpu(1)[0], gpu(1)[0]]),
    "range of a GPU scalar": lambda: torch.arange(gpu(1)[0] + 2),
    "sized by a GPU scalar": lambda: F.one_hot(torch.arange(2), torch.tensor(3).cuda()),
    "copied into": lambda: torch.zeros(2).copy_(gpu(2)),
    "module": lambda: nn.Linear(2, 2).cuda().to(torch.device("cpu")).weight,
    "load, mapped": lambda: saved_and_loaded(gpu(2), map_location="cpu"),
    "batch sizes": lambda: packed().to("cuda").batch_sizes,
    "lengths": lambda: nn.utils.rnn.pad_packed_sequence(packed())[1],
    "RNG state": lambda: torch.cuda.get_rng_state(),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", ON_THE_GPU.values(), ids=ON_THE_GPU)
def test_is_on_the_gpu(cuda, make):
    tensor = make()
    assert (tensor.device, tensor.is_cuda, tensor.is_cpu, tensor.get_device()) == (GPU, True, False, 0)


@pytest.mark.parametrize("make", ON_THE_CPU.values(), ids=ON_THE_CPU)
def test_is_on_the_cpu(cuda, make):
    tensor = make()
    assert (tensor.device.type, tensor.is_cuda, tensor.is_cpu) == ("cpu", False, True)
    assert tensor.detach().numpy().shape == tensor.shape


def test_a_move_copies_and_staying_does_not(cuda):
    array = np.zeros(2, dtype=np.float32)
    host = torch.from_numpy(array)
    for moved in (host.cuda(), torch.as_tensor(array, device="cuda"), torch.as_tensor(host, device="cuda")):
        moved += 1
        assert moved.cuda() is moved and moved.to(GPU) is moved
    assert array.tolist() == [0, 0] and not host.is_cuda and host.cpu() is host


def test_gradients_cross_back_to_their_own_device(cuda):
    host, device = torch.ones(2, requires_grad=True), gpu(2).requires_grad_()
    assert not host.cuda().is_leaf
    (host.cuda() * device).cpu().sum().backward()
    assert (host.grad.device.type, device.grad.device) == ("cpu", GPU)
    assert host.grad.tolist() == device.tolist()


def test_code_that_runs_inside_backward_has_the_gpu(cuda):
    seen = []

    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            seen.append(grad.device)
            return grad * torch.full((3,), 2.0, device=grad.device)

    x = gpu(3).requires_grad_()
    x.register_hook(lambda grad: grad + torch.ones(3).cuda())
    Doubled.apply(x).sum().backward()
    assert seen == [GPU] and x.grad.tolist() == [3, 3, 3]


def test_text_and_type_name_the_device(cuda):
    assert (
        repr(torch.ones(2, device="cuda").half()) == "tensor([1., 1.], device='cuda:0', dtype=torch.float16)"
    )
    assert repr(torch.tensor(3, device="cuda")) == "tensor(3, device='cuda:0')"
    assert f"{torch.tensor(0.5, device='cuda'):.1f}" == "0.5"
    assert gpu(1).type() == "torch.cuda.FloatTensor"
    assert isinstance(gpu(1), torch.cuda.FloatTensor) and not isinstance(
        torch.ones(1), torch.cuda.FloatTensor
    )


def test_a_thread_has_the_gpu_and_its_own_autocast(cuda):
    results = []

    def work():
        results.append(gpu(2, 2) @ gpu(2, 2))
        with torch.autocast("cuda"):
            results.append(gpu(2, 2) @ gpu(2, 2))

    with torch.autocast("cuda"):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert [(r.device, r.dtype) for r in results] == [(GPU, torch.float32), (GPU, torch.float16)]


def test_a_thread_keeps_a_run_that_another_tool_gave_it(virtual):
    seen = []
    thread = threading.Thread()
    thread.run = own = lambda: seen.append((thread.run is own, gpu(1).is_cuda))
    thread.start()
    thread.join()
    assert seen == [(True, True)]


@pytest.mark.filterwarnings("error:.*pin_memory")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_pins_its_batches(cuda, workers):
    loader = DataLoader(TensorDataset(torch.arange(4)), 2, pin_memory=True, num_workers=workers)
    batches = [batch for (batch,) in loader]
    assert all(batch.is_pinned() and not batch.is_cuda for batch in batches)
    assert torch.cat(batches).cuda(non_blocking=True).tolist() == [0, 1, 2, 3]
    assert torch.empty(2, pin_memory=True).is_pinned() and not torch.empty(2).is_pinned()


def test_a_tensor_sent_to_another_process_stays_on_the_gpu(virtual):
    from multiprocessing.reduction import ForkingPickler

    sent = gpu(3)
    received = pickle.loads(ForkingPickler.dumps(sent))
    assert received.device == GPU and torch.equal(received, sent)


def test_the_current_device_decides_where_cuda_is(virtual):
    with torch.cuda.device(1):
        assert torch.ones(1).cuda().device.index == torch.ones(1, device="cuda").device.index == 1
    assert torch.cuda.current_device() == 0
    torch.accelerator.set_device_index(1)
    assert nn.Linear(1, 1).to("cuda").weight.device.index == 1


def test_a_checkpoint_is_tagged_as_a_real_gpu_tags_it(cuda):
    tags = []
    saved_and_loaded([gpu(1), torch.ones(1)], map_location=lambda storage, tag: tags.append(tag) or storage)
    assert tags == ["cuda:0", "cpu"]


def test_a_saved_tensor_stays_on_its_gpu_through_a_garbage_collection(cuda):
    tensor = torch.ones(3).cuda()
    torch.save(tensor, io.BytesIO())
    gc.collect()
    assert tensor.is_cuda
