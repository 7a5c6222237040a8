import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
WIDTH = 128
torch.manual_seed(0)


class RMSNorm(nn.Module):
    def __init__(self, width, eps=1e-5):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.eps = eps

    def forward(self, x):
        wide = x.float()
        variance = (wide * wide).sum(-1, keepdim=True) / x.shape[-1]
        return (wide * torch.rsqrt(variance + self.eps)).to(x.dtype) * self.weight


def make_readings(count):
    readings = 18 * torch.randn(count, 16, device=device)
    return readings, readings[:, :4].argmax(1)


encoder = nn.Sequential(nn.Linear(16, WIDTH), RMSNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU())
encoder = encoder.to(device).half().eval().requires_grad_(False)
head = nn.Linear(WIDTH, 4).to(device)
optimizer = torch.optim.AdamW(head.parameters(), lr=1e-2)
train_x, train_y = make_readings(640)
val_x, val_y = make_readings(256)


@torch.no_grad()
def encode(readings):
    return encoder(readings.half()).float()


for epoch in range(6):
    for rows in torch.randperm(len(train_x), device=device).split(64):
        loss = F.cross_entropy(head(encode(train_x[rows])), train_y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        accuracy = (head(encode(val_x)).argmax(1) == val_y).float().mean().item()
    print(f"epoch {epoch} val accuracy {accuracy:.3f}")
