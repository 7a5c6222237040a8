import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(35)
device = torch.device("cuda")
GAUGES = 12
datum = 400 + 50 * torch.rand(GAUGES, dtype=torch.float64)
influence = torch.randn(GAUGES, 1, dtype=torch.float64) / GAUGES**0.5


def survey(n):
    swing = torch.randn(n, GAUGES, dtype=torch.float64)
    return (datum + 0.05 * swing).to(device), (swing @ influence).float().to(device)


class Moments:
    def __init__(self):
        self.count = 0
        self.total = torch.zeros(GAUGES, dtype=torch.float64, device=device)
        self.squares = torch.zeros_like(self.total)

    def add(self, x):
        self.count += len(x)
        self.total += x.sum(0)
        self.squares += (x * x).sum(0)

    def standardise(self, x):
        mean = self.total / self.count
        variance = self.squares / self.count - mean * mean
        return ((x - mean) / variance.sqrt()).float()


levels, outflow = survey(1024)
moments = Moments()
for chunk in levels.split(128):
    moments.add(chunk)

model = nn.Sequential(nn.Linear(GAUGES, 32), nn.SiLU(), nn.Linear(32, 1)).to(device)
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(91):
    index = torch.randint(len(levels), (64,), device=device)
    x = moments.standardise(levels[index])
    with torch.autocast("cuda", dtype=torch.bfloat16):
        pred = model(x)
    loss = F.mse_loss(pred.float(), outflow[index])
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
