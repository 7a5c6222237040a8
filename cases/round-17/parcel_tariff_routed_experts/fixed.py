import math

import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
torch.manual_seed(0)


class Gate(nn.Module):
    def __init__(self, width, experts, top_k):
        super().__init__()
        self.top_k = top_k
        self.weight = nn.Parameter(torch.empty(experts, width))
        self.score_bias = nn.Parameter(torch.empty(experts), requires_grad=False)
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        nn.init.uniform_(self.score_bias, -0.01, 0.01)

    def forward(self, x):
        scores = F.linear(x, self.weight).sigmoid()
        chosen = (scores + self.score_bias).topk(self.top_k, dim=-1).indices
        kept = scores * torch.zeros_like(scores).scatter(1, chosen, 1.0)
        return kept / kept.sum(-1, keepdim=True)


class TariffModel(nn.Module):
    def __init__(self, width=32, experts=6):
        super().__init__()
        self.stem = nn.Linear(10, width)
        self.gate = Gate(width, experts, top_k=2)
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(experts))
        self.head = nn.Linear(width, 1)

    def forward(self, x):
        h = self.stem(x)
        outputs = torch.stack([expert(h) for expert in self.experts], 1)
        return self.head(h + (self.gate(h)[..., None] * outputs).sum(1)).squeeze(-1)


model = TariffModel().to(device)
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=5e-3)
for step in range(60):
    parcels = torch.randn(64, 10, device=device)
    price = torch.where(parcels[:, 0] > 0, parcels[:, 1].abs(), parcels[:, 2]) + parcels[:, 3]
    loss = F.mse_loss(model(parcels), price)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 9:
        print(f"step {step} loss {loss.item():.4f}")
