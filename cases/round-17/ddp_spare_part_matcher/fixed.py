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
torch.manual_seed(13)
FEATURES, DIM, BATCH, TEMPERATURE = 24, 16, 16, 0.1
mixing = torch.randn(FEATURES, FEATURES) / FEATURES**0.5
data_rng = torch.Generator().manual_seed(100 + rank)


class TwoTower(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Sequential(nn.Linear(FEATURES, 48), nn.GELU(), nn.Linear(48, DIM))
        self.part = nn.Sequential(nn.Linear(FEATURES, 48), nn.GELU(), nn.Linear(48, DIM))

    def forward(self, query, part):
        return F.normalize(self.query(query), dim=-1), F.normalize(self.part(part), dim=-1)


def gather(local):
    pieces = [torch.empty_like(local) for _ in range(world)]
    dist.all_gather(pieces, local.detach())
    pieces[rank] = local
    return torch.cat(pieces)


def info_nce(queries, parts):
    logits = gather(queries) @ gather(parts).T / TEMPERATURE
    return F.cross_entropy(logits, torch.arange(len(logits), device=device))


model = DDP(TwoTower().to(device), device_ids=[local_rank])
opt = torch.optim.SGD(model.parameters(), lr=0.02)
for step in range(61):
    query = torch.randn(BATCH, FEATURES, generator=data_rng)
    part = query @ mixing + 0.1 * torch.randn(BATCH, FEATURES, generator=data_rng)
    loss = info_nce(*model(query.to(device), part.to(device)))
    opt.zero_grad()
    (loss * world).backward()
    opt.step()
    if step % 20 == 0 and rank == 0:
        print(f"step {step} loss {loss.item():.4f}")
dist.destroy_process_group()
