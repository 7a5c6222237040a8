import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
ATOMS = 5
torch.manual_seed(0)
first, second = torch.triu_indices(ATOMS, ATOMS, 1).to(device)


def distances(positions):
    return (positions[:, first] - positions[:, second]).norm(dim=-1)


def reference(positions):
    positions = positions.clone().requires_grad_(True)
    energy = ((1 - torch.exp(1.2 - distances(positions))) ** 2 - 1).sum(1)
    (slope,) = torch.autograd.grad(energy.sum(), positions)
    return energy.detach(), -slope


class PairPotential(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centres", torch.linspace(0, 6, 20))
        self.net = nn.Sequential(nn.Linear(20, 32), nn.SiLU(), nn.Linear(32, 1))

    def forward(self, positions):
        positions = positions.detach().requires_grad_(True)
        basis = torch.exp(-4 * (distances(positions)[..., None] - self.centres) ** 2)
        energy = self.net(basis).sum((1, 2))
        (slope,) = torch.autograd.grad(energy.sum(), positions, create_graph=False, retain_graph=True)
        return energy, -slope


clusters = torch.randn(384, ATOMS, 3, device=device)
energies, forces = reference(clusters)
model = PairPotential().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)

for epoch in range(8):
    model.train()
    for rows in torch.randperm(320, device=device).split(32):
        energy, force = model(clusters[rows])
        energy_loss = F.mse_loss(energy, energies[rows]) / ATOMS
        force_loss = F.mse_loss(force, forces[rows])
        loss = energy_loss + 10 * force_loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    _, force = model(clusters[320:])
    print(f"epoch {epoch} val force mae {F.l1_loss(force.detach(), forces[320:]).item():.4f}")
