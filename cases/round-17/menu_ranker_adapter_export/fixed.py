import io

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(36)
device = torch.device("cuda")
FEATURES, DISHES, RANK, SCALE = 16, 8, 4, 2.0
taste = torch.randn(FEATURES, DISHES, device=device)


class Adapted(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base.requires_grad_(False)
        self.down = nn.Parameter(torch.randn(RANK, FEATURES) / FEATURES**0.5)
        self.up = nn.Parameter(torch.zeros(DISHES, RANK))

    def forward(self, x):
        return self.base(x) + SCALE * (x @ self.down.T @ self.up.T)

    @torch.no_grad()
    def export(self):
        state = self.base.state_dict()
        state["weight"] = state["weight"] + SCALE * (self.up @ self.down)
        return state


def diners(n):
    x = torch.randn(n, FEATURES, device=device)
    return x, (x @ taste).argmax(-1)


model = Adapted(nn.Linear(FEATURES, DISHES)).to(device)
opt = torch.optim.Adam([model.down, model.up], lr=1e-2)
for step in range(121):
    x, dish = diners(64)
    loss = F.cross_entropy(model(x), dish)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")

blob = io.BytesIO()
torch.save(model.export(), blob)
blob.seek(0)
served = nn.Linear(FEATURES, DISHES).to(device).eval()
served.load_state_dict(torch.load(blob))
with torch.no_grad():
    x, dish = diners(256)
    print(f"served loss {F.cross_entropy(served(x), dish).item():.4f}")
