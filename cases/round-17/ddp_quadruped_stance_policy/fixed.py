import os

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
local_rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(local_rank)
device = torch.device("cuda", local_rank)
ENVS, OBS, ACTIONS, SIGMA = 64, 8, 3, 0.3


class RunningNorm(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("var", torch.ones(size))
        self.register_buffer("count", torch.zeros(()))

    @torch.no_grad()
    def update(self, x):
        count, mean = len(x) * world, x.mean(0) / world
        dist.all_reduce(mean)
        var = (x - mean).square().mean(0) / world
        dist.all_reduce(var)
        self.count += count
        rate = count / self.count
        delta = mean - self.mean
        self.mean += rate * delta
        self.var += rate * (var - self.var + delta * (mean - self.mean))

    def forward(self, x):
        return (x - self.mean) / (self.var.sqrt() + 1e-2)


torch.manual_seed(1 + rank)
policy = nn.Sequential(RunningNorm(OBS), nn.Linear(OBS, 32), nn.ELU(), nn.Linear(32, ACTIONS)).to(device)
for tensor in policy.state_dict().values():
    dist.broadcast(tensor, src=0)
optimizer = torch.optim.Adam(policy.parameters(), lr=5e-3)
terrain = 2 * torch.randn(ENVS, OBS, device=device)

for iteration in range(40):
    obs = terrain + 0.5 * torch.randn_like(terrain)
    policy[0].update(obs)
    distribution = torch.distributions.Normal(policy(obs), SIGMA)
    action = distribution.sample()
    reward = -F.mse_loss(action, torch.tanh(obs[:, :ACTIONS]), reduction="none").sum(1)
    advantage = (reward - reward.mean()) / (reward.std() + 1e-6)
    loss = -(advantage * distribution.log_prob(action).sum(1)).mean()
    optimizer.zero_grad()
    loss.backward()
    for parameter in policy.parameters():
        dist.all_reduce(parameter.grad)
        parameter.grad /= world
    nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
    optimizer.step()
    mean_reward = reward.mean()
    dist.all_reduce(mean_reward)
    if rank == 0 and iteration % 10 == 9:
        print(f"iteration {iteration} reward {mean_reward.item() / world:.3f}")
dist.destroy_process_group()
