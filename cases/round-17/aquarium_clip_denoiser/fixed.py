import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(4)
device = torch.device("cuda")
PATCH, MAX_PATCHES, STEPS = 8, 20, 100
alpha_bar = torch.cumprod(1 - torch.linspace(1e-3, 0.08, STEPS), 0).to(device)
basis = torch.randn(2, PATCH)


def collate(n):
    lengths = torch.randint(4, MAX_PATCHES + 1, (n,))
    clips = [torch.randn(1, 2) @ basis + 0.1 * torch.randn(int(size), PATCH) for size in lengths]
    latents = nn.utils.rnn.pad_sequence(clips, batch_first=True)
    valid = torch.arange(latents.size(1))[None] < lengths[:, None]
    return latents.to(device), valid.to(device)


class Denoiser(nn.Module):
    def __init__(self, dim=32):
        super().__init__()
        self.inp, self.out = nn.Linear(PATCH, dim), nn.Linear(dim, PATCH)
        self.time, self.pos = nn.Embedding(STEPS, dim), nn.Parameter(0.02 * torch.randn(MAX_PATCHES, dim))
        self.block = nn.TransformerEncoderLayer(dim, 4, 64, dropout=0.0, batch_first=True)

    def forward(self, x, t, valid):
        h = self.inp(x) + 0.1 * self.time(t)[:, None] + self.pos[: x.size(1)]
        return self.out(self.block(h, src_key_padding_mask=~valid))


def diffusion_loss(model, latents, valid):
    t = torch.randint(STEPS, (len(latents),), device=device)
    a = alpha_bar[t][:, None, None]
    noise = torch.randn_like(latents)
    pred = model(a.sqrt() * latents + (1 - a).sqrt() * noise, t, valid)
    error = (pred - noise).square().mean(-1)
    return (error * valid).sum() / valid.sum()


model = Denoiser().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=3e-3)
for step in range(121):
    loss = diffusion_loss(model, *collate(16))
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
