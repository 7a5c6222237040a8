import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(5)
device = torch.device("cuda")
VOCAB, PAD, MAX_LEN, DIM, MICRO, ACCUM = 16, 0, 16, 32, 1, 4


def clear_padding(hidden, mask):
    if mask.shape[1] == hidden.shape[1]:
        hidden = hidden * mask[:, :, None]
    return hidden


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, DIM)
        self.conv = nn.Conv1d(DIM, DIM, 4, groups=DIM)
        self.decay = nn.Parameter(torch.zeros(DIM))
        self.head = nn.Sequential(nn.LayerNorm(DIM), nn.Linear(DIM, VOCAB))

    def forward(self, ids, mask):
        x = clear_padding(self.embed(ids), mask)
        u = F.silu(self.conv(F.pad(x.transpose(1, 2), (3, 0)))).transpose(1, 2)
        u = clear_padding(u, mask)
        steps = torch.arange(ids.size(1), device=ids.device)
        lag = steps[:, None] - steps[None, :]
        kernel = torch.exp(-F.softplus(self.decay) * lag.clamp(min=0)[..., None]) * (lag >= 0)[..., None]
        return self.head(x + torch.einsum("tsd,bsd->btd", kernel, u))


def micro_batch():
    ids = torch.full((MICRO, MAX_LEN), PAD)
    for row in ids:
        size = int(torch.randint(5, MAX_LEN + 1, ()))
        row[-size:] = torch.randint(1, 3, (size,)).cumsum(0) % (VOCAB - 1) + 1
    ids = ids.to(device)
    mask = ids != PAD
    return ids, mask, ids[:, 1:].masked_fill(~mask[:, :-1], -100)


model = Mixer().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(41):
    window = [micro_batch() for _ in range(ACCUM)]
    tokens = sum((labels != -100).sum() for _, _, labels in window)
    opt.zero_grad()
    total = 0.0
    for ids, mask, labels in window:
        logits = model(ids, mask)[:, :-1]
        loss = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum") / tokens
        loss.backward()
        total += loss.item()
    opt.step()
    if step % 10 == 0:
        print(f"step {step} loss {total:.4f}")
