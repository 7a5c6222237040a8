import math

import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
VOCAB, PAD, BOS = 34, 0, 1
torch.manual_seed(0)


def make_batches(count, size=16):
    texts = []
    for length in sorted(torch.randint(2, 25, (count,)).tolist()):
        words = (torch.randint(32, (1,)) + torch.randint(1, 3, (length,)).cumsum(0)) % 32 + 2
        texts.append(torch.cat([torch.tensor([BOS]), words]))
    return [
        nn.utils.rnn.pad_sequence(texts[i:i + size], batch_first=True, padding_value=PAD).to(device)
        for i in range(0, count, size)
    ]


class Perplexity:
    def __init__(self):
        self.total, self.count = 0.0, 0

    def update(self, logits, targets):
        loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=PAD)
        weight = (targets != PAD).sum().item()
        self.total += loss.item() * weight
        self.count += weight

    def result(self):
        return math.exp(self.total / self.count)


train_batches, val_batches = make_batches(256), make_batches(96)
model = nn.Sequential(nn.Embedding(VOCAB, 32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, VOCAB)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)

for epoch in range(5):
    model.train()
    for index in torch.randperm(len(train_batches)).tolist():
        batch = train_batches[index]
        logits = model(batch[:, :-1])
        loss = F.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten(), ignore_index=PAD)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    meter = Perplexity()
    with torch.no_grad():
        for batch in val_batches:
            meter.update(model(batch[:, :-1]), batch[:, 1:])
    print(f"epoch {epoch} val perplexity {meter.result():.3f}")
