"""What watching would cost on a GPU, in terms that need no clock: reads that stall it, and memory."""

import math
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.profiler import profile

import ammeter
from ammeter.hardware.gpus import find_gpu
from ammeter.virtual.device import virtual_gpu


def reads_in_each_step(steps, monkeypatch):
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    optimizer, counts = torch.optim.SGD(model.parameters(), 0.01), []

    def counting(read):
        def counted(tensor):
            counts[-1] += 1
            return read(tensor)

        return counted

    for name in ("item", "tolist", "__bool__", "__float__", "__int__"):
        monkeypatch.setattr(torch.Tensor, name, counting(getattr(torch.Tensor, name)))
    with ammeter.watch():
        for _ in range(steps):
            counts.append(0)
            optimizer.zero_grad()
            model(torch.randn(2, 8, 16)).square().mean().backward()
            optimizer.step()
        return counts.copy()


def test_a_settled_step_makes_at_most_four_reads(monkeypatch):
    assert max(reads_in_each_step(12, monkeypatch)[4:]) <= 4


def test_nothing_is_read_while_a_stream_captures(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert reads_in_each_step(5, monkeypatch) == [0] * 5


def bfloat16_weights():
    model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(32))).bfloat16()
    return model, lambda: model(torch.randn(2, 256).bfloat16()).float().square().mean()


def float16_vocabulary():
    model = nn.Linear(16, 2048)

    def loss():
        with torch.autocast("cpu", torch.float16):
            return (
                nn.functional.cross_entropy(model(torch.randn(512, 16)), torch.randint(2048, (512,))) * 1024
            )

    return model, loss


def float16_convolutions():
    model = nn.Sequential(*(nn.Conv2d(8, 8, 3, padding=1) for _ in range(3))).half()
    return model, lambda: model(torch.randn(256, 8, 16, 16).half()).float().sum() / 64


def peak(model, loss, watching):
    with watching, profile(profile_memory=True) as profiled:
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()
    events = profiled.profiler.kineto_results.events()
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    return torch.tensor([size for _, size in changes]).cumsum(0).max().item()


@pytest.mark.parametrize("job", [bfloat16_weights, float16_vocabulary, float16_convolutions])
def test_watching_adds_at_most_a_tenth_to_the_peak(job):
    assert peak(*job(), ammeter.watch()) <= 1.1 * peak(*job(), nullcontext())


@pytest.mark.parametrize("fault", ["target", "late loss"])
def test_a_settled_loss_function_is_still_judged(fault):
    model = nn.Linear(4, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with ammeter.watch() as report:
        for step in range(12):
            target = torch.full((8, 3), math.nan if fault == "target" and step == 9 else 0.5)
            output = model(torch.randn(8, 4))
            loss = nn.functional.mse_loss(output, target)
            if fault == "late loss" and step > 8:
                loss = nn.functional.cross_entropy(output.softmax(1), target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    (finding,) = report.findings
    rule, text = {"target": ("non-finite", "mse_loss"), "late loss": ("double-activation", "softmax")}[fault]
    assert finding.rule == rule
    assert text in finding.message


def test_the_step_after_an_evaluation_holds_no_more_than_the_others():
    with virtual_gpu(find_gpu("t4")), ammeter.watch():
        model = nn.Sequential(*(nn.TransformerEncoderLayer(64, 2, 256) for _ in range(3))).cuda()
        optimizer, peaks = torch.optim.SGD(model.parameters(), 0.01), []
        loader = torch.utils.data.DataLoader(torch.randn(4 * 32, 32, 64), 32)
        for _ in range(2):
            model.train()
            for x in loader:
                torch.cuda.reset_peak_memory_stats()
                optimizer.zero_grad()
                with torch.autocast("cuda", torch.float16):
                    loss = model(x.cuda()).square().mean()
                loss.backward()
                optimizer.step()
                peaks.append(torch.cuda.max_memory_allocated())
            model.eval()
            with torch.no_grad():
                sum(model(x.cuda()).square().mean().item() for x in loader)
    assert peaks[4] <= 1.02 * peaks[1]
