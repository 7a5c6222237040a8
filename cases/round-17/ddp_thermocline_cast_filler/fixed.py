from contextlib import nullcontext
import os

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel as DDP

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
local_rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(local_rank)
device = torch.device("cuda", local_rank)
torch.manual_seed(31)
FEATURES, DEPTHS, ACCUM = 10, 6, 3
response = torch.randn(FEATURES, DEPTHS) / FEATURES**0.5
rng = torch.Generator().manual_seed(50 + rank)


def readings(n=12):
    x = torch.randn(n, FEATURES, generator=rng)
    coverage = 0.3 + 0.6 * torch.rand((), generator=rng)
    observed = torch.rand(n, DEPTHS, generator=rng) < coverage
    return x.to(device), (x @ response).to(device), observed.to(device)


net = nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), nn.Linear(32, DEPTHS)).to(device)
model = DDP(net, device_ids=[local_rank])
opt = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.5)
for step in range(31):
    opt.zero_grad()
    totals = torch.zeros(2, device=device)
    for micro in range(ACCUM):
        x, y, observed = readings()
        with nullcontext() if micro == ACCUM - 1 else model.no_sync():
            loss = F.mse_loss(model(x)[observed], y[observed], reduction="sum")
            loss.backward()
        totals += torch.stack([loss.detach(), observed.sum().float()])
    dist.all_reduce(totals)
    for p in model.parameters():
        p.grad.mul_(world / totals[1])
    opt.step()
    if step % 10 == 0 and rank == 0:
        print(f"step {step} mse {(totals[0] / totals[1]).item():.4f}")
dist.destroy_process_group()
