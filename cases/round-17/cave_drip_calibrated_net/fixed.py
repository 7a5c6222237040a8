import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
torch.manual_seed(0)


class CalibratedLinear(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs))
        self.shift = nn.Parameter(torch.empty(outputs))
        self.log_scale = nn.Parameter(torch.empty(outputs))
        self.register_buffer("calibrated", torch.tensor(False))
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.xavier_uniform_(self.weight)
        self.calibrated.fill_(False)

    def forward(self, x):
        h = F.linear(x, self.weight)
        if not self.calibrated:
            with torch.no_grad():
                self.shift.copy_(-h.mean(0))
                self.log_scale.copy_(-(h.std(0) + 1e-4).log())
                self.calibrated.fill_(True)
        return (h + self.shift) * self.log_scale.exp()


rainfall = torch.randn(768, 12, device=device)
drips = rainfall[:, :1].relu() + 0.5 * rainfall[:, 1:2]
model = nn.Sequential(CalibratedLinear(12, 48), nn.GELU(), CalibratedLinear(48, 48), nn.GELU(), nn.Linear(48, 1))
model.to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for epoch in range(6):
    model.train()
    for rows in torch.randperm(640, device=device).split(64):
        loss = F.mse_loss(model(rainfall[rows]), drips[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print(f"epoch {epoch} val mse {F.mse_loss(model(rainfall[640:]), drips[640:]).item():.4f}")
