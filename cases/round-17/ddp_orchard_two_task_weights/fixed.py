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

torch.manual_seed(20 + rank)
model = nn.Sequential(nn.Linear(12, 48), nn.ReLU(), nn.Linear(48, 4)).to(device)
model = DDP(model, device_ids=[local_rank])
log_variance = nn.Parameter(torch.zeros(2, device=device))


def average(grad):
    grad = grad.clone()
    dist.all_reduce(grad)
    return grad / world


def draw_trees(count=32):
    trees = torch.randn(count, 12, device=device)
    crop = trees[:, 0] + 0.5 * trees[:, 1].abs() + 0.1 * torch.randn(count, device=device)
    return trees, crop, trees[:, 2:5].argmax(1)


log_variance.register_hook(average)
parameters = [*model.parameters(), log_variance]
optimizer = torch.optim.Adam(parameters, lr=5e-3)

for step in range(40):
    trees, crop, variety = draw_trees()
    output = model(trees)
    losses = torch.stack([F.mse_loss(output[:, 0], crop), F.cross_entropy(output[:, 1:], variety)])
    loss = (losses * torch.exp(-log_variance) + log_variance).sum()
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(parameters, 1.0)
    optimizer.step()
    if step % 10 == 9:
        crop_loss, variety_loss = average(losses.detach()).tolist()
        if rank == 0:
            print(f"step {step} crop mse {crop_loss:.4f} variety loss {variety_loss:.4f}")
dist.destroy_process_group()
