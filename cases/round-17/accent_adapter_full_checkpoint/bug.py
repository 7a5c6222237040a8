import io

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(27)
device = torch.device("cuda")
FEATURES, UNITS, RANK = 16, 16, 4


class LoRALinear(nn.Linear):
    def __init__(self, fan_in, fan_out):
        super().__init__(fan_in, fan_out)
        self.requires_grad_(False)
        self.down = nn.Parameter(torch.randn(RANK, fan_in) / fan_in**0.5)
        self.up = nn.Parameter(torch.zeros(fan_out, RANK))
        self.merged = False

    @torch.no_grad()
    def train(self, mode=True):
        if mode == self.merged:
            self.weight.add_(self.up @ self.down, alpha=-1.0 if mode else 1.0)
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        y = super().forward(x)
        return y if self.merged else y + x @ self.down.T @ self.up.T


def build():
    return nn.Sequential(LoRALinear(FEATURES, UNITS)).to(device)


model = build()
accent = model[0].weight.clone() + 0.2 * torch.randn(UNITS, RANK, device=device) @ torch.randn(RANK, FEATURES, device=device)
offset = model[0].bias.clone()


def error(net, n):
    x = torch.randn(n, FEATURES, device=device)
    return F.mse_loss(net(x), F.linear(x, accent, offset))


opt = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=2e-2)
model.train()
for step in range(121):
    loss = error(model, 32)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")

model.eval()
with torch.no_grad():
    print(f"valid mse {error(model, 256).item():.4f}")
checkpoint = io.BytesIO()
torch.save(model.state_dict(), checkpoint)

checkpoint.seek(0)
served = build()
served.load_state_dict(torch.load(checkpoint))
served.eval()
with torch.no_grad():
    print(f"test mse {error(served, 256).item():.4f}")
