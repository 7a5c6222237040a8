import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(34)
device = torch.device("cuda")
FEATURES, SPECIES = 16, 6
fingerprints = torch.randn(SPECIES, FEATURES, device=device)


def slides(n):
    counts = torch.randint(0, 9, (n, SPECIES), device=device).float()
    counts = counts * (torch.rand(n, SPECIES, device=device) < 0.4)
    return counts @ fingerprints / 8 + 0.1 * torch.randn(n, FEATURES, device=device), counts


class MixEstimator(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(FEATURES, 48), nn.GELU(), nn.Linear(48, SPECIES))

    def forward(self, x):
        return self.net(x).softmax(-1)


def divergence(probs, counts):
    share = counts / (counts.sum(-1, keepdim=True) + 1e-8)
    per_slide = (share * (torch.log(share + 1e-8) - torch.log(probs + 1e-8))).sum(-1)
    return per_slide.sum() / (counts.sum(-1) > 0).sum().clamp(min=1)


model = MixEstimator().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
scaler = torch.amp.GradScaler("cuda", init_scale=1024.0)
for step in range(91):
    x, counts = slides(48)
    with torch.autocast("cuda", dtype=torch.float16):
        loss = divergence(model(x), counts)
    opt.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(opt)
    scaler.update()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
