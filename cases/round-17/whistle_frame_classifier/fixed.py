import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(12)
device = torch.device("cuda")
FEATURES, STATES, FRAMES = 20, 8, 25
BATCH, ACCUM = 16, 4
LR_PER_FRAME = 5e-4
centres = torch.randn(STATES, FEATURES)


def utterances(n):
    states = torch.randint(STATES, (n, FRAMES))
    features = centres[states] + 1.2 * torch.randn(n, FRAMES, FEATURES)
    return features.to(device), states.to(device)


class Losses:
    def __init__(self):
        self.sums, self.frames = {}, 0

    def mark(self, name, per_frame):
        self.sums[name] = per_frame.sum()
        self.frames = per_frame.numel()

    def total(self):
        return sum(self.sums.values())


model = nn.Sequential(nn.Linear(FEATURES, 48), nn.ReLU(), nn.Linear(48, STATES)).to(device)
opt = torch.optim.SGD(model.parameters(), lr=LR_PER_FRAME)
for epoch in range(4):
    summed, frames = 0.0, 0
    for i in range(10 * ACCUM):
        features, states = utterances(BATCH // ACCUM)
        losses = Losses()
        losses.mark("ce", F.cross_entropy(model(features).transpose(1, 2), states, reduction="none"))
        losses.total().backward()
        summed += losses.total().item()
        frames += losses.frames
        if (i + 1) % ACCUM == 0:
            opt.step()
            opt.zero_grad()
    print(f"epoch {epoch} ce per frame {summed / frames:.4f}")

model.eval()
with torch.no_grad():
    features, states = utterances(64)
    print(f"dev ce {F.cross_entropy(model(features).transpose(1, 2), states).item():.4f}")
