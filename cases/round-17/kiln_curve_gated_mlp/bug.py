import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(22)
device = torch.device("cuda")
FEATURES, HIDDEN = 12, 64


def silu(x):
    s = torch.sigmoid(x.abs())
    return x * torch.where(x >= 0, s, 1 - s)


class GatedMLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(FEATURES, HIDDEN), nn.Linear(FEATURES, HIDDEN)
        self.down = nn.Linear(HIDDEN, 1)
        nn.init.normal_(self.gate.weight, std=0.8)

    def forward(self, x):
        return self.down(silu(self.gate(x)) * self.up(x)).squeeze(-1)


def firings(n):
    x = torch.randn(n, FEATURES, device=device)
    return x, x[:, 0] * x[:, 1] + 0.5 * x[:, 2] - F.relu(x[:, 3])


def error(x, y):
    with torch.autocast("cuda", dtype=torch.bfloat16):
        pred = model(x)
    return F.mse_loss(pred.float(), y)


model = GatedMLP().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(151):
    loss = error(*firings(64))
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")

model.eval()
with torch.no_grad():
    print(f"held-out mse {error(*firings(512)).item():.4f}")
