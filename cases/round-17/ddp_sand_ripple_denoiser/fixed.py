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
SEED, BATCH, POINTS = 5, 32, 24

torch.manual_seed(SEED)
phase = torch.rand(512, 1) * 6.28
ripples = torch.sin(torch.arange(POINTS) * 0.5 + phase).to(device)
model = nn.Sequential(nn.Linear(POINTS + 1, 96), nn.SiLU(), nn.Linear(96, POINTS)).to(device)
model = DDP(model, device_ids=[local_rank])
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
draws = torch.Generator(device=device).manual_seed(SEED + 1000 * (rank + 1))


def flow_loss(clean):
    noise = torch.randn(clean.shape, device=device, generator=draws)
    t = torch.rand(len(clean), 1, device=device, generator=draws)
    velocity = model(torch.cat([(1 - t) * noise + t * clean, t], 1))
    return F.mse_loss(velocity, clean - noise)


for epoch in range(5):
    order = torch.randperm(len(ripples))
    batches = order[rank::world].to(device).split(BATCH)
    total = torch.zeros((), device=device)
    for rows in batches:
        loss = flow_loss(ripples[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach()
    dist.all_reduce(total)
    if rank == 0:
        print(f"epoch {epoch} loss {total.item() / (world * len(batches)):.4f}")
dist.destroy_process_group()
