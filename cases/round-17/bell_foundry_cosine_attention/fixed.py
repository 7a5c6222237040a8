import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
WIDTH, HEADS, TEMPERATURE = 32, 2, 10.0
torch.manual_seed(0)


class PartialsModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(6, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, 3)

    def forward(self, partials):
        x = self.stem(partials)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        q = F.normalize(q.float(), dim=-1).to(v.dtype)
        k = F.normalize(k.float(), dim=-1).to(v.dtype)
        scores = (q @ k.transpose(-1, -2)) * TEMPERATURE
        x = x + self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        return self.head(x.mean(1))


model = PartialsModel().to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
scaler = torch.amp.GradScaler("cuda", init_scale=4096.0)

for step in range(50):
    partials = torch.randn(32, 8, 6, device=device)
    labels = partials[..., :3].amax(1).argmax(1)
    with torch.autocast("cuda", dtype=torch.float16):
        loss = F.cross_entropy(model(partials), labels)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    if step % 10 == 9:
        print(f"step {step} loss {loss.item():.4f}")
