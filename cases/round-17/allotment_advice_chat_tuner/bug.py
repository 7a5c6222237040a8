import random

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(9)
device = torch.device("cuda")
random.seed(2)
UNK, BOS, EOS, ROUND_END, ASK, REPLY, VOCAB, MAX_LEN = 0, 1, 2, 3, 4, 5, 26, 24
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


def conversation():
    topics = [random.randrange(6, VOCAB - 2) for _ in range(random.randint(1, 3))]
    return [([ASK, t, REPLY], [t + 1, t + 2, ROUND_END]) for t in topics]


def preprocess(rounds):
    tokens = [BOS] + [t for question, answer in rounds for t in question + answer]
    ids = torch.tensor(tokens + [PAD] * (MAX_LEN - len(tokens)))
    target = ids.clone()
    total_len = int(target.ne(PAD).sum()) + len(rounds)
    target[0] = -100
    cursor = 1
    for question, answer in rounds:
        target[cursor : cursor + len(question)] = -100
        cursor += len(question) + len(answer)
    target[cursor:] = -100
    if cursor != total_len:
        target[:] = -100
    return ids, target


model = Decoder().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(91):
    ids, targets = (torch.stack(v).to(device) for v in zip(*[preprocess(conversation()) for _ in range(12)]))
    labels = targets[:, 1:].flatten()
    summed = F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), labels, reduction="sum")
    loss = summed / labels.ne(-100).sum().clamp(min=1)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
