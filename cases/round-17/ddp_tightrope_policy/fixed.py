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
ENVS, HORIZON, ITERATIONS, BASE_LR = 16, 12, 14, 2e-2
MAX_TIMESTEPS = ENVS * HORIZON * ITERATIONS * world

torch.manual_seed(10 + rank)
net = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 2)).to(device)
policy = DDP(net, device_ids=[local_rank])
optimizer = torch.optim.Adam(policy.parameters(), lr=BASE_LR)


@torch.no_grad()
def rollout():
    lean = 0.2 * torch.randn(ENVS, device=device)
    alive = torch.ones(ENVS, device=device)
    states, actions, masks = [], [], []
    for _ in range(HORIZON):
        action = torch.multinomial(net(lean[:, None]).softmax(-1), 1).squeeze(1)
        states.append(lean)
        actions.append(action)
        masks.append(alive)
        lean = (1.1 * lean + 0.25 * (2 * action - 1)).clamp(-2, 2)
        alive = alive * (lean.abs() < 1)
    return torch.stack(states), torch.stack(actions), torch.stack(masks)


timesteps_so_far = 0
for iteration in range(ITERATIONS):
    for group in optimizer.param_groups:
        group["lr"] = BASE_LR * max(1 - timesteps_so_far / MAX_TIMESTEPS, 0.0)
    states, actions, masks = rollout()
    lengths = masks.sum(0)
    log_probs = -F.cross_entropy(policy(states.reshape(-1, 1)), actions.flatten(), reduction="none")
    episode_log_probs = (log_probs.view_as(masks) * masks).sum(0)
    loss = -((lengths - lengths.mean()) * episode_log_probs).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    collected = lengths.sum()
    dist.all_reduce(collected)
    timesteps_so_far += int(collected.item())
    mean_length = lengths.mean()
    dist.all_reduce(mean_length)
    if rank == 0:
        print(f"iteration {iteration} episode length {mean_length.item() / world:.2f}")
dist.destroy_process_group()
