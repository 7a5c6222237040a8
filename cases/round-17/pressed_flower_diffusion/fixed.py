import math

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader

device = torch.device("cuda")
EPOCHS, ACCUM, WARMUP, T = 8, 2, 6, 100
torch.manual_seed(0)
petals = torch.tanh(torch.randn(512, 4) @ torch.randn(4, 36))
loader = DataLoader(petals, batch_size=32, shuffle=True)
alpha_bar = torch.cumprod(1 - torch.linspace(1e-3, 0.15, T, device=device), 0)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Embedding(T, 16)
        self.net = nn.Sequential(nn.Linear(52, 128), nn.SiLU(), nn.Linear(128, 36))

    def forward(self, x, t):
        return self.net(torch.cat([x, self.time(t)], 1))


def cosine_with_warmup(optimizer, warmup_steps, training_steps):
    def factor(step):
        if step < warmup_steps:
            return (step + 1) / warmup_steps
        progress = (step - warmup_steps) / (training_steps - warmup_steps)
        return 0.5 * (1 + math.cos(math.pi * progress))

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


model = Denoiser().to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
scheduler = cosine_with_warmup(optimizer, WARMUP * ACCUM, len(loader) * EPOCHS)

for epoch in range(EPOCHS):
    total = torch.zeros((), device=device)
    for index, clean in enumerate(loader):
        clean = clean.to(device)
        t = torch.randint(T, (len(clean),), device=device)
        noise = torch.randn_like(clean)
        level = alpha_bar[t, None]
        loss = F.mse_loss(model(level.sqrt() * clean + (1 - level).sqrt() * noise, t), noise)
        (loss / ACCUM).backward()
        total += loss.detach()
        if (index + 1) % ACCUM == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        scheduler.step()
    print(f"epoch {epoch} loss {total.item() / len(loader):.4f} lr {scheduler.get_last_lr()[0]:.5f}")
