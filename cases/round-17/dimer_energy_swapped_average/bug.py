import os
import tempfile

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(26)
device = torch.device("cuda")


class Average:
    def __init__(self, net, decay=0.95):
        self.net, self.decay = net, decay
        self.weights = {name: p.detach().clone() for name, p in net.named_parameters()}

    @torch.no_grad()
    def update(self):
        for name, p in self.net.named_parameters():
            self.weights[name].lerp_(p, 1 - self.decay)

    @torch.no_grad()
    def swap(self):
        for name, p in self.net.named_parameters():
            held = p.clone()
            p.copy_(self.weights[name])
            self.weights[name].copy_(held)


def build():
    return nn.Sequential(nn.Linear(3, 48), nn.SiLU(), nn.Linear(48, 1)).to(device)


def geometries(n):
    x = torch.randn(n, 3, device=device)
    return x, (1 - torch.exp(-0.4 * x)).square().sum(-1, keepdim=True)


model = build()
average = Average(model)
opt = torch.optim.Adam(model.parameters(), lr=3e-2)
val_x, val_y = geometries(256)
with tempfile.TemporaryDirectory() as run_dir:
    path = os.path.join(run_dir, "last.ckpt")
    for epoch in range(4):
        model.train()
        for _ in range(40):
            x, y = geometries(16)
            loss = F.l1_loss(model(x), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
            average.update()
        model.eval()
        average.swap()
        with torch.no_grad():
            print(f"epoch {epoch} val mae {F.l1_loss(model(val_x), val_y).item():.4f}")
        torch.save({"model": model.state_dict(), "ema": average.weights}, path)
        average.swap()

    deployed = build().eval()
    deployed.load_state_dict(torch.load(path)["ema"])
    with torch.no_grad():
        print(f"deployed mae {F.l1_loss(deployed(val_x), val_y).item():.4f}")
