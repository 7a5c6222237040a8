import math

import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
VOCAB, PAD = 25, 0
torch.manual_seed(0)


def make_documents(count):
    return [
        (torch.randint(24, (1,)) + torch.randint(1, 3, (length,)).cumsum(0)) % 24 + 1
        for length in torch.randint(6, 20, (count,)).tolist()
    ]


def collate(documents):
    lengths = torch.tensor([len(d) for d in documents], device=device)
    tokens = nn.utils.rnn.pad_sequence(documents, batch_first=True, padding_value=PAD).to(device)
    return tokens[:, :-1], tokens[:, 1:], lengths


@torch.no_grad()
def perplexity(model, documents, batch_size=8):
    model.eval()
    log_likelihood = 0.0
    for start in range(0, len(documents), batch_size):
        inputs, targets, lengths = collate(documents[start:start + batch_size])
        scores = model(inputs).log_softmax(-1).gather(-1, targets[..., None]).squeeze(-1)
        positions = torch.arange(targets.shape[1], device=device)
        mask = positions < lengths[:, None] - 1
        log_likelihood += (scores * mask).sum().item()
    return math.exp(-log_likelihood / sum(len(d) - 1 for d in documents))


train_documents, val_documents = make_documents(256), make_documents(64)
model = nn.Sequential(nn.Embedding(VOCAB, 32), nn.Linear(32, 48), nn.ReLU(), nn.Linear(48, VOCAB)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)

for epoch in range(5):
    model.train()
    for rows in torch.randperm(len(train_documents)).split(16):
        inputs, targets, _ = collate([train_documents[i] for i in rows.tolist()])
        loss = F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten(), ignore_index=PAD)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} val perplexity {perplexity(model, val_documents):.3f}")
