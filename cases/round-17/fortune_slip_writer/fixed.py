import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(30)
device = torch.device("cuda")
BOS, EOS, VOCAB, MAX_LEN = 0, 1, 18, 20
PAD = EOS


class Decoder(nn.Module):
    def __init__(self, dim=32):
        super().__init__()
        self.tok = nn.Embedding(VOCAB, dim)
        self.pos = nn.Embedding(MAX_LEN, dim)
        self.block = nn.TransformerEncoderLayer(dim, 4, 2 * dim, dropout=0.0, batch_first=True, norm_first=True)
        self.head = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, VOCAB))

    def forward(self, ids):
        steps = torch.arange(ids.size(1), device=ids.device)
        future = steps[None, :] > steps[:, None]
        return self.head(self.block(self.tok(ids) + self.pos(steps), src_mask=future))


def slips(n):
    ids = torch.full((n, MAX_LEN), PAD)
    for row in ids:
        first = int(torch.randint(2, VOCAB - 2, ()))
        text = [BOS] + list(range(first, VOCAB)) + [EOS]
        row[: len(text)] = torch.tensor(text)
    return ids.to(device)


def make_labels(ids):
    is_pad = ids == PAD
    return ids.masked_fill(is_pad & (is_pad.cumsum(1) > 1), -100)


model = Decoder().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(91):
    ids = slips(16)
    labels = make_labels(ids)
    loss = F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), labels[:, 1:].flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
