import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(19)
device = torch.device("cuda")
HOURS, DIM = 24, 32


class LayerNorm(nn.Module):
    def __init__(self, size, eps=1e-12):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        self.eps = eps

    def forward(self, x):
        x = x.float()
        centred = x - x.mean(-1, keepdim=True)
        variance = (centred * centred).mean(-1, keepdim=True)
        return centred / torch.sqrt(variance + self.eps) * self.weight + self.bias


class StormClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = LayerNorm(HOURS)
        self.mlp = nn.Sequential(nn.Linear(HOURS, DIM), nn.GELU(), nn.Linear(DIM, 3))

    def forward(self, rain):
        return self.mlp(self.norm(rain))


def days(n):
    label = torch.randint(3, (n,))
    peak = 6.0 + 10.0 * (label == 2) + torch.randn(n)
    rain = torch.exp(-((torch.arange(HOURS) - peak[:, None]) ** 2) / 8) * (1 + torch.rand(n, HOURS))
    return (rain * (label > 0)[:, None]).half().to(device), label.to(device)


model = StormClassifier().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=3e-3)
scaler = torch.amp.GradScaler("cuda", init_scale=1024.0)
for step in range(61):
    rain, label = days(32)
    with torch.autocast("cuda", dtype=torch.float16):
        loss = F.cross_entropy(model(rain), label)
    opt.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(opt)
    scaler.update()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
