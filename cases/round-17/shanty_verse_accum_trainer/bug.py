import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(11)
device = torch.device("cuda")
PAD, VOCAB, MAX_LEN = 0, 20, 24
CONFIG = {"normalization": "tokens", "accum_count": 3, "lr": 0.5}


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


def batches(count, size=8):
    for _ in range(count):
        longest = int(torch.randint(6, MAX_LEN + 1, ()))
        lengths = torch.randint(4, longest + 1, (size,))
        ids = torch.randint(1, 3, (size, longest)).cumsum(1) % (VOCAB - 1) + 1
        yield ids.masked_fill(torch.arange(longest)[None] >= lengths[:, None], PAD).to(device)


def update(window, normalization):
    opt.zero_grad()
    nll, tokens = 0.0, 0
    for ids in window:
        gold = ids[:, 1:].flatten()
        loss = F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), gold, ignore_index=PAD, reduction="sum")
        (loss / normalization).backward()
        nll, tokens = nll + loss.item(), tokens + int(gold.ne(PAD).sum())
    opt.step()
    return nll / tokens


model = Decoder().to(device)
opt = torch.optim.SGD(model.parameters(), lr=CONFIG["lr"])
print("config", CONFIG)
window, normalization = [], 0
for i, ids in enumerate(batches(120), 1):
    window.append(ids)
    normalization += ids.size(0)
    if len(window) == CONFIG["accum_count"]:
        nll = update(window, normalization)
        window, normalization = [], 0
        if i % 30 == 0:
            print(f"batch {i} nll per token {nll:.4f}")
