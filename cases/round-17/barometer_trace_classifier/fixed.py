import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(23)
device = torch.device("cuda")
SAMPLES, CLASSES = 64, 4


class TraceNorm(nn.Module):
    def __init__(self, size, eps=1e-6):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        self.eps = eps

    def forward(self, x):
        mean = x.mean(-1, keepdim=True)
        variance = (x - mean).square().mean(-1, keepdim=True)
        return (x - mean) * torch.rsqrt(variance + self.eps) * self.weight + self.bias


def traces(n):
    label = torch.randint(CLASSES, (n,))
    time = torch.linspace(0, 6.283, SAMPLES)
    ripple = torch.sin((label[:, None] + 1) * time + 6.283 * torch.rand(n, 1))
    kilopascals = 100 + torch.rand(n, 1) + 0.02 * ripple + 0.01 * torch.randn(n, SAMPLES)
    return kilopascals.to(device), label.to(device)


model = nn.Sequential(
    TraceNorm(SAMPLES),
    nn.Linear(SAMPLES, 48),
    nn.ReLU(),
    nn.Linear(48, CLASSES),
).to(device)
opt = torch.optim.Adam(model.parameters(), lr=3e-3)
for step in range(91):
    x, label = traces(32)
    loss = F.cross_entropy(model(x), label)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")

model.eval()
with torch.no_grad():
    x, label = traces(512)
    print(f"held-out loss {F.cross_entropy(model(x), label).item():.4f}")
