import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
WIDTH, STREAMS = 32, 3
torch.manual_seed(0)


class HyperConnection(nn.Module):
    def __init__(self):
        super().__init__()
        self.fn = nn.Parameter(torch.empty(2 * STREAMS, STREAMS * WIDTH))
        self.base = nn.Parameter(torch.empty(2 * STREAMS))
        self.scale = nn.Parameter(torch.empty(1))

    def forward(self, streams, branch):
        flat = F.layer_norm(streams.flatten(1), (STREAMS * WIDTH,))
        gates = torch.sigmoid(F.linear(flat, self.fn) * self.scale + self.base)
        read, write = gates[..., None].chunk(2, dim=1)
        return streams + 2 * write * branch((read * streams).sum(1))[:, None]


class GrowthModel(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        self.stem = nn.Linear(12, WIDTH)
        self.links = nn.ModuleList(HyperConnection() for _ in range(depth))
        self.branches = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 64), nn.GELU(), nn.Linear(64, WIDTH))
            for _ in range(depth)
        )
        self.head = nn.Linear(WIDTH, 1)

    def initialize_weights(self):
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=module.in_features ** -0.5)
                nn.init.zeros_(module.bias)

    def forward(self, x):
        streams = self.stem(x)[:, None].expand(-1, STREAMS, -1)
        for link, branch in zip(self.links, self.branches):
            streams = link(streams, branch)
        return self.head(streams.mean(1)).squeeze(-1)


model = GrowthModel().to(device)
model.initialize_weights()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for step in range(60):
    medium = torch.randn(64, 12, device=device)
    growth = torch.tanh(medium[:, 0] * medium[:, 1]) + 0.5 * medium[:, 2]
    loss = F.mse_loss(model(medium), growth)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 9:
        print(f"step {step} loss {loss.item():.4f}")
