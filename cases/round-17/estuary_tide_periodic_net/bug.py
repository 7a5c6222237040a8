import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
torch.manual_seed(0)


class Snake(nn.Module):
    """x + sin^2(a x) / a with one learnable frequency per feature."""

    def __init__(self, features, device):
        super().__init__()
        frequency = 0.5 + 2 * torch.rand(features, 1, device=device)
        self.a = nn.Parameter(frequency).squeeze()

    def forward(self, x):
        return x + torch.sin(self.a * x) ** 2 / self.a


def make_readings(count):
    hours = torch.rand(count, 1, device=device) * 4 - 2
    level = torch.sin(3 * hours) + 0.4 * torch.sin(7 * hours + 1) + 0.1 * hours
    return hours, level + 0.03 * torch.randn_like(level)


train_t, train_level = make_readings(512)
val_t, val_level = make_readings(256)
model = nn.Sequential(
    nn.Linear(1, 48), Snake(48, device),
    nn.Linear(48, 48), Snake(48, device),
    nn.Linear(48, 1),
).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=4e-3)

for epoch in range(12):
    model.train()
    for rows in torch.randperm(len(train_t), device=device).split(64):
        loss = F.mse_loss(model(train_t[rows]), train_level[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        error = F.mse_loss(model(val_t), val_level).item()
    print(f"epoch {epoch} val mse {error:.4f} mean frequency {model[1].a.mean().item():.4f}")
