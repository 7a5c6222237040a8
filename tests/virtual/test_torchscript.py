"""Scripts that compile or trace a model, as TensorBoard's `add_graph` does, run as they do unwatched."""

import contextlib
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ammeter

pytestmark = [pytest.mark.cuda_build, pytest.mark.filterwarnings("ignore")]

MODELS = {
    "convolutions": lambda: nn.Sequential(nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), nn.ConvTranspose1d(4, 4, 3)),
    "transformer": lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 1),
}


@pytest.fixture(params=["virtual", "watched", "both"])
def device(request):
    if request.param != "watched":
        request.getfixturevalue("virtual")
    with contextlib.nullcontext() if request.param == "virtual" else ammeter.watch():
        yield "cpu" if request.param == "watched" else "cuda"


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize(
    "compile", [torch.jit.trace, lambda model, x: torch.jit.script(model)], ids=["trace", "script"]
)
def test_a_compiled_model_computes_what_the_model_does(device, make, compile):
    model = make().to(device).eval()
    example, other = torch.randn(2, 3, 4, 4, device=device)
    compiled = compile(model, example)
    for _ in range(3):  # the executor optimises a graph once it has run it
        torch.testing.assert_close(compiled(other), model(other), atol=1e-2, rtol=1e-2)
    assert compiled(other).device.type == device


def test_a_scripted_model_trains_under_autocast(virtual):
    model = torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1)).cuda())
    optimizer, x, losses = torch.optim.SGD(model.parameters(), lr=0.05), torch.randn(8, 4).cuda(), []
    for _ in range(6):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            output = model(x)
            loss = F.mse_loss(output, x[:, :1])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert output.dtype == torch.float16 and losses[-1] < losses[0]


def test_a_traced_pass_is_no_evaluation():
    with ammeter.watch() as report, torch.no_grad():
        torch.jit.trace(nn.Linear(2, 2), torch.ones(1, 2))
    assert report.seen.evaluation_batches == 0


def test_torchs_scripted_optimizers_can_be_imported(tmp_path):
    (tmp_path / "train.py").write_text("from torch.distributed.optim import ZeroRedundancyOptimizer")
    command = [sys.executable, "-m", "ammeter", "run", "--gpu", "t4", tmp_path / "train.py"]
    assert subprocess.run(command, timeout=300).returncode == 0
