import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(20)
device = torch.device("cuda")
OBS, ACT, EPISODES, CLIP = 6, 2, 128, 0.2
EPS = 1e-4
ideal = torch.randn(OBS, ACT, device=device) / OBS**0.5


class Actor(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(OBS, 32), nn.Tanh())
        self.mean, self.spread = nn.Linear(32, ACT), nn.Linear(32, ACT)

    def forward(self, obs):
        with torch.autocast("cuda", dtype=torch.float16):
            h = self.body(obs)
            mean, spread = self.mean(h), self.spread(h)
        std = F.softplus(spread) + EPS
        return mean.float(), std.float()


def log_prob(action, mean, std):
    return (-0.5 * ((action - mean) / std) ** 2 - std.log() - 0.5 * math.log(2 * math.pi)).sum(-1)


actor = Actor().to(device)
opt = torch.optim.Adam(actor.parameters(), lr=3e-3)
scaler = torch.amp.GradScaler("cuda", init_scale=128.0)
for iteration in range(41):
    with torch.no_grad():
        obs = torch.randn(EPISODES, OBS, device=device)
        mean, std = actor(obs)
        action = mean + std * torch.randn_like(mean)
        old = log_prob(action, mean, std)
        reward = -(action - obs @ ideal).square().sum(-1)
        advantage = (reward - reward.mean()) / (reward.std() + 1e-6)
    for _ in range(3):
        mean, std = actor(obs)
        ratio = (log_prob(action, mean, std) - old).exp()
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage).mean()
        entropy = (std.log() + 0.5 * math.log(2 * math.pi * math.e)).mean()
        opt.zero_grad()
        scaler.scale(-gain - 1e-3 * entropy).backward()
        scaler.step(opt)
        scaler.update()
    if iteration % 10 == 0:
        print(f"iteration {iteration} reward {reward.mean().item():.3f}")
