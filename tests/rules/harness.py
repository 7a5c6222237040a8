"""Runs small scripts under the rules. `# <- rule-name` marks the line where a finding is expected."""

import contextlib
import io
import multiprocessing
import os
import re
import runpy
import socket
import sys
import textwrap
import warnings

import pytest

from ammeter.base.errors import StopRun
from ammeter.base.sites import UserCode
from ammeter.hardware.gpus import find_gpu
from ammeter.loop.training_loop import Loop
from ammeter.rules.merging import merge
from ammeter.rules.session import Session
from ammeter.virtual.device import virtual_gpu
from tests.rules import real_gpu

PRELUDE = """
import copy, math, statistics
import numpy as np, torch, torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler as lr
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
X = torch.randn(32, 6)
Y = (X[:, 0] > 0).long()
def cuda(batch):
    return [t.cuda() for t in batch]
def mlp(outputs=2, *middle):
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), *middle, nn.Linear(8, outputs)).cuda()
loader = DataLoader(TensorDataset(X, Y), batch_size=8, shuffle=True)
uneven = DataLoader(TensorDataset(X[:19], Y[:19]), batch_size=8)
def batches(epochs=2):
    return (cuda(batch) for _ in range(epochs) for batch in loader)
model = mlp()
opt = torch.optim.SGD(model.parameters(), lr=0.1)
def half_loss(x, y, dtype=torch.float16):
    with torch.autocast("cuda", dtype=dtype):
        return F.cross_entropy(model(x), y)
def update(loss, optimizer=None):
    optimizer = optimizer or opt
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
def train(epochs=1):
    for x, y in batches(epochs):
        update(F.cross_entropy(model(x), y))
def use(net, kind=torch.optim.SGD, rate=0.1):
    global model, opt
    model, opt = net, kind(net.parameters(), lr=rate)
"""
RANKS = (
    """
import time, torch, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DistributedSampler, Subset
dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
"""
    + PRELUDE
    + """
data, held_out = loader.dataset, uneven.dataset
loader = DataLoader(data, batch_size=4, sampler=range(rank, 32, world))
net = model; model = DDP(net)
def hits(sampler, dataset=held_out):
    with torch.no_grad():
        return torch.cat([net(x.cuda()).argmax(1) == y.cuda() for x, y in DataLoader(dataset, 4, sampler=sampler)])
def reduced(*values):
    sums = torch.tensor(values, device="cuda"); dist.all_reduce(sums)
    return sums.tolist()
mine = range(rank, 19, world)
def scores(sampler):
    with torch.no_grad():
        pairs = [(y.tolist(), net(x.cuda())[:, 1].tolist()) for x, y in DataLoader(held_out, 4, sampler=sampler)]
    return [sum(column, []) for column in zip(*pairs)]
def gathered(values):
    parts = [None] * world; dist.all_gather_object(parts, values)
    return [value for row in zip(*parts) for value in row]
class OwnSampler:
    def __init__(self, draw): self.draw = draw
    def __len__(self): return len(self.draw())
    def __iter__(self): return iter(self.draw())
def shuffled(seed): return np.random.default_rng(seed).permutation(32)
"""
)


def scripts(**sources):
    return pytest.mark.parametrize("source", sources.values(), ids=sources)


def observe(path, gpu="a100", count=1):
    """Returns the session's snapshot, and the exception that the script died of."""
    error, argv = None, sys.argv
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        is_real = real_gpu.IS_WANTED and gpu == "a100" and (count == 1 or "RANK" in os.environ)
        stack.enter_context(real_gpu.real_gpu() if is_real else virtual_gpu(find_gpu(gpu), count=count))
        session = stack.enter_context(Session(Loop(UserCode())))
        try:
            sys.argv = [str(path)]
            runpy.run_path(str(path), run_name="__main__")
        except (Exception, StopRun) as raised:
            error = raised
        finally:
            sys.argv = argv
        session.end(error)
        return session.snapshot(), error


def write(folder, source, prelude=PRELUDE):
    path = folder / "script.py"
    path.write_text(prelude + textwrap.dedent(source))
    return path


def assert_marked(path, verdict, errors):
    lines = path.read_text().splitlines()
    marks = {(rule, n) for n, line in enumerate(lines, 1) for rule in re.findall(r"# <- ([\w-]+)", line)}
    assert not verdict.failures
    assert verdict.explains_ending or not any(errors), errors
    assert {(f.rule, f.line) for f in verdict.findings} == marks, [f.message for f in verdict.findings]
    return verdict


def run(folder, source, gpus=1):
    """The script's path, the verdict, and what it died of."""
    path = write(folder, source)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        snapshot, error = observe(path, count=gpus)
    return path, merge([snapshot]), [None if isinstance(error, StopRun) else error]


def judge(folder, source, gpus=1):
    """Asserts that the findings are exactly the marked ones."""
    return assert_marked(*run(folder, source, gpus))


def _rank(path, rank, ranks, port, results):
    os.chdir(path.parent)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    snapshot, error = observe(path, count=ranks)
    results.send((snapshot, repr(error) if isinstance(error, Exception) else None))
    results.recv()  # rank 0 hosts the store, so it stays until the others are done


def run_ranks(folder, source, prelude=RANKS, ranks=2):
    path = write(folder, source, prelude)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "torch.distributed.fsdp", __name__])
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    pipes = [context.Pipe() for _ in range(ranks)]
    workers = [context.Process(target=_rank, args=(path, r, ranks, port, pipes[r][1])) for r in range(ranks)]
    try:
        for worker in workers:
            worker.start()
        assert all(ours.poll(180) for ours, _ in pipes), "a rank hung"
        snapshots, errors = zip(*(ours.recv() for ours, _ in pipes), strict=True)
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    return path, merge(snapshots), errors


def judge_ranks(folder, source, prelude=RANKS, ranks=2):
    return assert_marked(*run_ranks(folder, source, prelude, ranks))
