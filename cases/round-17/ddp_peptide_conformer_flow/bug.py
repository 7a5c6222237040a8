import os

import numpy as np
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
SEED, ATOMS, BATCH, STRIDE = 42, 6, 32, 100_000


def seed_everything(seed):
    np.random.seed(seed)
    torch.manual_seed(seed)


def prepare_rank():
    torch.rand(rank * STRIDE)
    torch.rand(rank * STRIDE, device=device)


def random_rotations(count):
    q, r = np.linalg.qr(np.random.randn(count, 3, 3))
    q = q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None, :]
    q = q * np.linalg.det(q)[:, None, None]
    return torch.from_numpy(q).float().to(device)


seed_everything(SEED)
conformers = torch.randn(ATOMS, 3) + 0.1 * torch.randn(512, ATOMS, 3)
conformers = (conformers - conformers.mean(1, keepdim=True))[rank::world].to(device)
model = nn.Sequential(nn.Linear(3 * ATOMS + 1, 96), nn.SiLU(), nn.Linear(96, 3 * ATOMS)).to(device)
model = DDP(model, device_ids=[local_rank])
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
prepare_rank()

for epoch in range(5):
    total = torch.zeros((), device=device)
    batches = torch.randperm(len(conformers), device=device).split(BATCH)
    for rows in batches:
        target = (conformers[rows] @ random_rotations(len(rows))).flatten(1)
        noise = torch.randn_like(target)
        t = torch.rand(len(rows), 1, device=device)
        velocity = model(torch.cat([(1 - t) * noise + t * target, t], 1))
        loss = F.mse_loss(velocity, target - noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach()
    dist.all_reduce(total)
    if rank == 0:
        print(f"epoch {epoch} loss {total.item() / (world * len(batches)):.4f}")
dist.destroy_process_group()
