import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(17)
device = torch.device("cuda")
SIDE, PATCH, DIM = 8, 2, 32


def grid_positions(rows, cols, dtype):
    boundaries = torch.arange(1, SIDE, device=device) / SIDE
    row_coords = (torch.arange(rows, device=device) / rows * (1 - 1e-6)).to(dtype)
    col_coords = (torch.arange(cols, device=device) / cols * (1 - 1e-6)).to(dtype)
    row_ids = torch.bucketize(row_coords, boundaries, right=True)
    col_ids = torch.bucketize(col_coords, boundaries, right=True)
    return (row_ids[:, None] * SIDE + col_ids).flatten()


class Locator(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(1, DIM, PATCH, stride=PATCH)
        self.pos = nn.Embedding(SIDE * SIDE, DIM)
        self.head = nn.Linear(DIM, SIDE * SIDE)

    def forward(self, pixels):
        x = self.patches(pixels)
        positions = grid_positions(x.size(2), x.size(3), pixels.dtype)
        ink = F.avg_pool2d(pixels, PATCH).flatten(1).mul(3).softmax(1)
        x = x.flatten(2).transpose(1, 2) + self.pos(positions)
        return self.head((ink[..., None] * x).sum(1))


def plans(n):
    door = torch.randint(SIDE * SIDE, (n,))
    grid = F.one_hot(door, SIDE * SIDE).float().view(n, 1, SIDE, SIDE)
    pixels = 3 * F.interpolate(grid, scale_factor=PATCH) + 0.1 * torch.randn(n, 1, SIDE * PATCH, SIDE * PATCH)
    return pixels.to(device), door.to(device)


model = Locator().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(121):
    pixels, door = plans(48)
    loss = F.cross_entropy(model(pixels), door)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
