import os
import random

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
SEED, AGENTS, HORIZON, SIZE = 7, 32, 6, 7
MOVES = torch.tensor([[1, 0], [-1, 0], [0, 1], [0, -1]], device=device)


def setup_runtime(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    torch.cuda.manual_seed_all(seed)


@torch.no_grad()
def collect(net):
    agent, food = torch.from_numpy(np.random.randint(SIZE, size=(2, AGENTS, 2))).to(device)
    views, actions, rewards = [], [], []
    for _ in range(HORIZON):
        view = (food - agent).float() / SIZE
        action = torch.multinomial(net(view).softmax(-1), 1).squeeze(1)
        moved = (agent + MOVES[action]).clamp(0, SIZE - 1)
        rewards.append(((food - agent).abs().sum(1) - (food - moved).abs().sum(1)).float())
        views.append(view)
        actions.append(action)
        agent = moved
    return torch.cat(views), torch.cat(actions), torch.cat(rewards)


setup_runtime(SEED)
net = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 4)).to(device)
policy = DDP(net, device_ids=[local_rank])
optimizer = torch.optim.Adam(policy.parameters(), lr=2e-2)

for update in range(25):
    views, actions, rewards = collect(net)
    loss = (F.cross_entropy(policy(views), actions, reduction="none") * (rewards - rewards.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    mean_reward = rewards.mean()
    dist.all_reduce(mean_reward)
    if rank == 0 and update % 5 == 4:
        print(f"update {update} reward per move {mean_reward.item() / world:.3f}")
dist.destroy_process_group()
