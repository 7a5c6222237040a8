import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
BATCH, CHUNK = 64, 16
torch.manual_seed(0)
to_photo, to_text = torch.randn(8, 24, device=device), torch.randn(8, 20, device=device)


def tower(inputs):
    return nn.Sequential(nn.Linear(inputs, 48), nn.GELU(), nn.Linear(48, 16)).to(device)


def draw_pairs():
    product = torch.randn(BATCH, 8, device=device)
    photos = product @ to_photo + 0.3 * torch.randn(BATCH, 24, device=device)
    return photos, product @ to_text + 0.3 * torch.randn(BATCH, 20, device=device)


def contrastive(a, b):
    logits = F.normalize(a, dim=1) @ F.normalize(b, dim=1).T / 0.1
    labels = torch.arange(len(a), device=device)
    return (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2


towers = nn.ModuleList([tower(24), tower(20)])
optimizer = torch.optim.AdamW(towers.parameters(), lr=3e-3)

for step in range(40):
    views = draw_pairs()
    with torch.no_grad():
        cached = [torch.cat([net(part) for part in x.split(CHUNK)]) for net, x in zip(towers, views)]
    cached = [embedding.detach().requires_grad_(True) for embedding in cached]
    loss = contrastive(*cached)
    slopes = torch.autograd.grad(loss, cached)
    optimizer.zero_grad()
    for net, x, slope in zip(towers, views, slopes):
        for part, part_slope in zip(x.split(CHUNK), slope.split(CHUNK)):
            net(part).backward(part_slope)
    optimizer.step()
    if step % 10 == 9:
        print(f"step {step} loss {loss.item():.4f}")
