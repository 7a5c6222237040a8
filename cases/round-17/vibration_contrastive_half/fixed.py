import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(18)
device = torch.device("cuda")
WINDOW, DIM, BATCH = 32, 16, 32


class NTXent(nn.Module):
    def __init__(self, temperature=0.5, eps=1e-4):
        super().__init__()
        self.temperature = temperature
        self.eps = eps

    def forward(self, first, second):
        z = F.normalize(torch.cat([first, second]).float(), dim=1, eps=self.eps)
        logits = (z @ z.T).float() / self.temperature
        logits = logits.masked_fill(torch.eye(len(z), dtype=torch.bool, device=z.device), float("-inf"))
        return F.cross_entropy(logits, torch.arange(len(z), device=z.device).roll(len(first)))


def recordings():
    time = torch.arange(WINDOW) / WINDOW
    wave = torch.sin(40 * torch.rand(BATCH, 1) * time + 6 * torch.rand(BATCH, 1))
    running = torch.rand(BATCH, 1) > 0.05
    return (wave * running).to(device)


def augment(x):
    return x * (1 + 0.3 * torch.randn_like(x))


model = nn.Sequential(nn.Linear(WINDOW, 64, bias=False), nn.ReLU(), nn.Linear(64, DIM, bias=False)).to(device)
criterion = NTXent()
opt = torch.optim.Adam(model.parameters(), lr=3e-3)
scaler = torch.amp.GradScaler("cuda", init_scale=256.0)
for step in range(91):
    x = recordings()
    with torch.autocast("cuda", dtype=torch.float16):
        first, second = model(augment(x)), model(augment(x))
    loss = criterion(first, second)
    opt.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(opt)
    scaler.update()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
