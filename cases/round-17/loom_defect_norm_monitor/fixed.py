import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(32)
device = torch.device("cuda")
ACCUM, MAX_NORM, CLASSES = 4, 0.5, 3
weaves = torch.randn(CLASSES, 1, 8, 8, device=device)


def swatches(n):
    label = torch.randint(CLASSES, (n,), device=device)
    return weaves[label] + 1.5 * torch.randn(n, 1, 8, 8, device=device), label


model = nn.Sequential(
    nn.Conv2d(1, 8, 3),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(8 * 6 * 6, CLASSES),
).to(device)
opt = torch.optim.AdamW(model.parameters(), lr=3e-3)

for step in range(31):
    opt.zero_grad()
    growth, total = [], 0.0
    for _ in range(ACCUM):
        x, label = swatches(8)
        loss = F.cross_entropy(model(x), label) / ACCUM
        loss.backward()
        total += loss.item()
        growth.append(nn.utils.clip_grad_norm_(model.parameters(), float("inf")).item())
    nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
    opt.step()
    if step % 10 == 0:
        print(f"step {step} loss {total:.4f} running norms {[round(g, 2) for g in growth]}")

model.eval()
with torch.no_grad():
    x, label = swatches(256)
    print(f"accuracy {(model(x).argmax(-1) == label).float().mean().item():.3f}")
