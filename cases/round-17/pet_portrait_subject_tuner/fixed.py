from contextlib import contextmanager

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(14)
device = torch.device("cuda")
ACCUM, MAX_NORM, STEPS = 4, 0.1, 50
alpha_bar = torch.cumprod(1 - torch.linspace(1e-3, 0.1, STEPS), 0).to(device)
portraits = F.interpolate(torch.randn(6, 3, 2, 2), size=8, mode="bilinear").to(device)


class Engine:
    def __init__(self, optimizer):
        self.optimizer, self.calls, self.sync_gradients = optimizer, 0, False

    @contextmanager
    def accumulate(self):
        self.calls += 1
        self.sync_gradients = self.calls % ACCUM == 0
        yield

    def backward(self, loss):
        (loss / ACCUM).backward()

    def step(self):
        if self.sync_gradients:
            self.optimizer.step()
            self.optimizer.zero_grad()


net = nn.Sequential(nn.Conv2d(4, 16, 3, padding=1), nn.SiLU(), nn.Conv2d(16, 3, 3, padding=1)).to(device)
engine = Engine(torch.optim.AdamW(net.parameters(), lr=5e-3))
for i in range(1, 161):
    with engine.accumulate():
        clean = portraits[torch.randint(len(portraits), (2,), device=device)]
        a = alpha_bar[torch.randint(STEPS, (2,), device=device)].view(-1, 1, 1, 1)
        noise = torch.randn_like(clean)
        noisy = a.sqrt() * clean + (1 - a).sqrt() * noise
        loss = F.mse_loss(net(torch.cat([noisy, a.expand(-1, 1, 8, 8)], 1)), noise)
        engine.backward(loss)
        if engine.sync_gradients:
            nn.utils.clip_grad_norm_(net.parameters(), MAX_NORM)
        engine.step()
    if i % 40 == 0:
        print(f"update {i // ACCUM} loss {loss.item():.4f}")
