"""What CUDA refuses, and the near misses that it allows."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ammeter.hardware.gpus import find_gpu
from ammeter.virtual.device import virtual_gpu

pytestmark = pytest.mark.cuda_build


def gpu(*shape):
    return torch.rand(*shape, device="cuda")


def assigned(target, index, value):
    target[index] = value
    return target


def autocast(call):
    with torch.autocast("cuda"):
        return call()


def attention(backend, dtype):
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(*[gpu(1, 2, 8, 16).to(dtype)] * 3)


def efficient_layer():
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        return nn.TransformerEncoderLayer(16, 2, 8).cuda()(gpu(2, 3, 16))


def gradient(call, x):
    return torch.autograd.grad(call(x.requires_grad_()).float().sum(), x)[0]


def scaled_bfloat16_step():
    model, scaler = nn.Linear(2, 2).cuda().bfloat16(), torch.amp.GradScaler()
    scaler.scale(model(gpu(2).bfloat16()).float().sum()).backward()
    scaler.step(torch.optim.SGD(model.parameters(), 0.1))


def step_after_moving():
    model = nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    for device in ("cpu", "cuda"):
        model.to(device)(torch.ones(2, device=device)).sum().backward()
        optimizer.step()


def deterministic_pooling():
    torch.use_deterministic_algorithms(True)
    try:
        gradient(lambda x: F.adaptive_avg_pool2d(x, 1), gpu(1, 1, 7, 7))  # a plain mean
        gradient(lambda x: F.adaptive_avg_pool2d(x, 3), gpu(1, 1, 7, 7))
    finally:
        torch.use_deterministic_algorithms(False)


def without_cudnn(layer):
    with torch.backends.cudnn.flags(enabled=False):
        return gradient(lambda x: layer(x)[0], gpu(3, 1, 2))


def in_a_forked_worker():
    gpu(1)
    list(
        torch.utils.data.DataLoader(
            [0], collate_fn=lambda _: gpu(1), num_workers=1, multiprocessing_context="fork"
        )
    )


LABELS = torch.tensor([0, 1])
SAME_DEVICE = "Expected all tensors to be on the same device"
REFUSED = {
    "add": (lambda: gpu(2) + torch.ones(2), "found at least two devices, cuda:0 and cpu!"),
    "in place": (lambda: gpu(2).mul_(torch.ones(2)), SAME_DEVICE),
    "comparison": (lambda: gpu(2) == LABELS, SAME_DEVICE),
    "GPU scalar": (lambda: torch.ones(2) * gpu(1)[0], SAME_DEVICE),
    "from NumPy": (lambda: gpu(2) - torch.from_numpy(np.ones(2)), SAME_DEVICE),
    "linear": (lambda: nn.Linear(2, 2).cuda()(torch.ones(1, 2)), SAME_DEVICE),
    "linear under autocast": (lambda: autocast(lambda: nn.Linear(2, 2)(gpu(1, 2))), SAME_DEVICE),
    "embedding": (lambda: nn.Embedding(2, 2).cuda()(LABELS), SAME_DEVICE),
    "labels": (lambda: F.cross_entropy(gpu(2, 2), LABELS), SAME_DEVICE),
    "cat": (lambda: torch.cat([gpu(2), torch.ones(2)]), SAME_DEVICE),
    "input": (
        lambda: nn.Conv1d(1, 1, 1).cuda()(torch.ones(1, 1, 2)),
        r"Input type \(torch.FloatTensor\) and|weight is on cuda:0",  # the CPU has several kernels
    ),
    "weight": (lambda: nn.Conv1d(1, 1, 1)(gpu(1, 1, 2)), r"and weight type \(torch.FloatTensor\) should be"),
    "index": (lambda: torch.ones(2)[LABELS.cuda()], "indices should be either on cpu or on the same device"),
    "numpy": (lambda: gpu(2).numpy(), "can't convert cuda:0 device type tensor to numpy"),
    "array": (lambda: np.mean([gpu(1)[0], gpu(1)[0]]), "can't convert cuda:0 device type tensor to numpy"),
    "lengths": (lambda: nn.utils.rnn.pack_padded_sequence(gpu(2, 1), LABELS[1:].cuda()), "1D CPU int64"),
    "pin": (lambda: gpu(2).pin_memory(), "only dense CPU tensors can be pinned"),
    "no such GPU": (lambda: torch.ones(1, device="cuda:99"), "invalid device ordinal"),
    "integer product": (lambda: LABELS.cuda()[None] @ LABELS.cuda()[:, None], "not implemented for 'Long'"),
    "BCE": (lambda: autocast(lambda: F.binary_cross_entropy(gpu(2), gpu(2))), "unsafe to autocast"),
    "fill": (lambda: gpu(2).half().masked_fill(gpu(2) > 0, -1e9), "Half without overflow"),
    "FFT size": (lambda: torch.fft.rfft2(gpu(4, 6).half()), r"powers of two .* size of\[(4, )?6\]"),
    "FFT padded": (lambda: torch.fft.rfft(gpu(8).half(), n=9), r"powers of two .* size of\[9\]"),
    "inverse FFT size": (lambda: torch.fft.irfft(torch.fft.fft(gpu(8).half())), r"size of\[14\]"),
    "half Cholesky": (
        lambda: torch.linalg.cholesky(torch.eye(2).cuda().half()),
        "not implemented for 'Half'",
    ),
    "float32 flash": (lambda: attention(SDPBackend.FLASH_ATTENTION, torch.float32), "No available kernel"),
    "float32 cuDNN": (lambda: attention(SDPBackend.CUDNN_ATTENTION, torch.float32), "No available kernel"),
    "RNN backward in eval mode": (
        lambda: nn.LSTM(4, 4).cuda().eval()(gpu(3, 2, 4))[1][0].sum().backward(),
        "can only be called in training mode",
    ),
    "scaled bfloat16 weights": (scaled_bfloat16_step, "not implemented for 'BFloat16'"),
    "optimizer state": (step_after_moving, "be on the same device"),
    "CPU generator": (
        lambda: torch.randn(2, device="cuda", generator=torch.Generator()),
        "Expected a 'cuda' device type for generator",
    ),
    "atomic additions": (deterministic_pooling, "does not have a deterministic implementation"),
    "grid": (lambda: F.grid_sample(gpu(1, 1, 4, 4), torch.zeros(1, 2, 2, 2)), "same device"),
    "added by index": (lambda: gpu(3).index_add_(0, LABELS, gpu(2)), "same device"),
    "assigned by index": (lambda: assigned(gpu(3), LABELS.cuda(), torch.ones(2)), "same device"),
    "distances": (lambda: torch.cdist(gpu(3, 2), torch.ones(3, 2)), "same device"),
    "outer product": (lambda: torch.outer(gpu(3), torch.ones(3)), "same device"),
    "RMS norm": (lambda: nn.RMSNorm(3)(gpu(2, 3)), "same device"),
    "forked worker": (in_a_forked_worker, "Cannot re-initialize CUDA in forked subprocess"),
}
ALLOWED = {
    "CPU scalar": lambda: torch.where(gpu(2) > 0, torch.tensor(1.0), gpu(2)) / torch.tensor(2.0),
    "CPU indices": lambda: gpu(3)[LABELS],
    "list of indices": lambda: gpu(3, 3)[[0, 1], np.array([1, 2])],
    "CPU mask": lambda: assigned(gpu(2), LABELS.bool(), 0),
    "assigned from the CPU": lambda: assigned(gpu(3), slice(2), torch.ones(2)),
    "assigned to the CPU": lambda: assigned(torch.ones(3), 0, gpu(1)[0]),
    "GPU scalar index": lambda: torch.ones(3)[LABELS.cuda()[1]],
    "copy": lambda: gpu(2).copy_(torch.ones(2)),
    "forced NumPy": lambda: torch.from_numpy(gpu(2).numpy(force=True)),
    "CTC lengths": lambda: F.ctc_loss(
        gpu(4, 1, 3), LABELS[None].cuda() + 1, torch.tensor([4]), torch.tensor([2])
    ),
    "split points": lambda: gpu(4).tensor_split(LABELS)[2],
    "state from the CPU": lambda: nn.Linear(2, 2).cuda().weight.data.copy_(nn.Linear(2, 2).weight),
    "BCE on the CPU": lambda: autocast(lambda: F.binary_cross_entropy(torch.rand(2), torch.rand(2))),
    "causal mask": lambda: nn.TransformerEncoderLayer(4, 2, 4).cuda()(
        gpu(3, 2, 4), nn.Transformer.generate_square_subsequent_mask(3, "cuda"), gpu(2, 3) * 0
    ),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(2, 2).cuda())(gpu(2)),
    "efficient attention": lambda: attention(SDPBackend.EFFICIENT_ATTENTION, torch.float32),
    "efficient attention in a layer": efficient_layer,
    "half 3-D pooling": lambda: gradient(lambda x: F.avg_pool3d(x, 2), gpu(1, 1, 2, 2, 2).half()),
    "half antialiasing": lambda: gradient(
        lambda x: F.interpolate(x, 2, mode="bilinear", antialias=True), gpu(1, 1, 4, 4).half()
    ),
    "half FFT": lambda: gradient(lambda x: torch.fft.rfftn(x).abs(), gpu(4, 8).half()),
    "half FFT padded": lambda: torch.fft.irfft(torch.fft.rfft(gpu(6).half(), n=8) * 2),
    "half FFT of one axis": lambda: torch.fft.fft(gpu(3, 4).half()).real,
    "one CPU value by index": lambda: assigned(gpu(3), LABELS.cuda(), torch.tensor(1.0)),
    "counted integers": lambda: torch.histc(LABELS.cuda().int(), 2, 0, 1),
    "RNN backward without cuDNN": lambda: without_cudnn(nn.GRU(2, 2).cuda().eval()),
    "float32 FFT": lambda: torch.fft.rfft(gpu(6)).abs(),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("call", "message"), REFUSED.values(), ids=REFUSED)
def test_is_refused(cuda, call, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        call()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("call", ALLOWED.values(), ids=ALLOWED)
def test_is_allowed(cuda, call):
    assert call().float().isfinite().all()


def test_two_gpus_do_not_mix(virtual):
    with pytest.raises(RuntimeError, match="at least two devices"):
        gpu(2) + gpu(2).to("cuda:1")


def test_a_half_fft_is_complex32_and_overflows_as_float16_does(cuda):
    signal = gpu(16).half()
    spectrum = torch.fft.rfft(signal)
    assert spectrum.dtype == torch.complex32 and torch.fft.irfft(spectrum).dtype == torch.float16
    torch.testing.assert_close(spectrum.cfloat(), torch.fft.rfft(signal.float()), rtol=0, atol=0.02)
    assert torch.fft.rfft(torch.full((1024,), 100.0).cuda().half()).real[0].isinf()


def test_a_bfloat16_fft_follows_the_release(cuda):
    signal = gpu(8).bfloat16()
    if torch.__version__ >= "2.14":
        assert torch.fft.rfft(signal).dtype == torch.complex64
    else:
        with pytest.raises(RuntimeError, match="Unsupported dtype BFloat16"):
            torch.fft.rfft(signal)


def test_an_older_gpu_lacks_flash_attention_and_fp8():
    with virtual_gpu(find_gpu("v100")):
        with pytest.raises(RuntimeError, match="No available kernel"):
            attention(SDPBackend.FLASH_ATTENTION, torch.float16)
        a, one = gpu(16, 16).to(torch.float8_e4m3fn), torch.ones((), device="cuda")
        with pytest.raises(RuntimeError, match="compute capability"):
            torch._scaled_mm(a, a.t(), one, one, out_dtype=torch.float32)
        assert torch.cuda.is_bf16_supported() and not torch.cuda.is_bf16_supported(including_emulation=False)


@pytest.mark.filterwarnings("ignore")
def test_each_operator_takes_the_types_that_torchs_own_table_gives_for_cuda(virtual, monkeypatch):
    pytest.importorskip("expecttest")
    # Importing torch's test helpers would freeze the backends' flags for every later test.
    monkeypatch.setattr(torch.backends, "disable_global_flags", lambda: None)
    from torch.testing._internal.common_methods_invocations import op_db

    assert not torch.backends.flags_frozen()
    # Each sample would search the stack for a unittest case, which takes minutes in all.
    monkeypatch.setattr("torch.testing._internal.common_utils.extract_test_fn", lambda: None)
    wrong, held = [], 0
    for op, dtype in itertools.product(op_db, (torch.float32, torch.float16, torch.bfloat16, torch.int64)):
        runs = dtype in op.supported_dtypes("cuda")
        if "jiterator" in op.name or not (runs or dtype in op.supported_dtypes("cpu")):
            continue
        held += 1
        torch.manual_seed(0)
        try:
            # Some samples need no kernel that CUDA lacks, such as an `einsum` that only sums.
            for sample in itertools.islice(op.sample_inputs("cuda", dtype), 1 if runs else None):
                op(sample.input, *sample.args, **sample.kwargs)
        except Exception as error:
            if runs and "ZeroDivisionError" in str(error):
                continue  # the kernel exists: the sample drew an integer divisor of 0
            wrong += [f"{op.full_name} refuses {dtype}: {error}"] * runs
        else:
            wrong += [f"{op.full_name} takes {dtype}"] * (not runs)
    assert not wrong and held > 2000
