import random

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(7)
device = torch.device("cuda")
random.seed(0)
PAD, CLS, SEP, VOCAB, MAX_LEN = 0, 1, 2, 40, 32


def make_pair():
    label = random.randrange(3)
    premise = [random.randrange(6, VOCAB) for _ in range(random.randint(3, 18))]
    claim = [random.randrange(6, VOCAB) for _ in range(random.randint(1, 6))] + [3 + label]
    return [CLS] + premise + [SEP] + claim + [SEP], label


def encode(pairs):
    width = max(len(tokens) for tokens, _ in pairs)
    rows, masks = [], []
    for tokens, _ in pairs:
        padded = tokens + [PAD] * (width - len(tokens))
        rows.append(padded)
        masks.append([1] * len(padded))
    labels = [label for _, label in pairs]
    return (torch.tensor(v, device=device) for v in (rows, masks, labels))


class PairClassifier(nn.Module):
    def __init__(self, dim=32):
        super().__init__()
        self.tok, self.pos = nn.Embedding(VOCAB, dim, padding_idx=PAD), nn.Embedding(MAX_LEN, dim)
        self.block = nn.TransformerEncoderLayer(dim, 4, 64, dropout=0.1, batch_first=True)
        self.head = nn.Linear(dim, 3)

    def forward(self, ids, mask):
        x = self.tok(ids) + self.pos(torch.arange(ids.size(1), device=ids.device))
        return self.head(self.block(x, src_key_padding_mask=mask == 0)[:, 0])


model = PairClassifier().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=3e-3)
for step in range(91):
    ids, mask, labels = encode([make_pair() for _ in range(24)])
    loss = F.cross_entropy(model(ids, mask), labels)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
