import random

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(8)
device = torch.device("cuda")
random.seed(1)
USER, AGENT, EOT, VOCAB, MAX_LEN = 1, 2, 3, 24, 40
PAD = 0


def dialogue():
    ids, labels = [], []
    for _ in range(random.randint(1, 3)):
        topic = random.randrange(4, VOCAB - 3)
        question = [USER] + [topic] * random.randint(1, 3) + [EOT, AGENT]
        answer = [topic + 1, topic + 2, EOT]
        ids += question + answer
        labels += [-100] * len(question) + answer
    return torch.tensor(ids), torch.tensor(labels)


def collate(samples):
    ids = nn.utils.rnn.pad_sequence([s[0] for s in samples], batch_first=True, padding_value=PAD)
    labels = nn.utils.rnn.pad_sequence([s[1] for s in samples], batch_first=True, padding_value=-100)
    return ids.to(device), ids.ne(PAD).to(device), labels.to(device)


class ChatModel(nn.Module):
    def __init__(self, dim=32):
        super().__init__()
        self.tok, self.pos = nn.Embedding(VOCAB, dim), nn.Embedding(MAX_LEN, dim)
        self.block = nn.TransformerEncoderLayer(dim, 4, 64, dropout=0.0, batch_first=True)
        self.head = nn.Linear(dim, VOCAB)

    def forward(self, ids, attention_mask):
        steps = torch.arange(ids.size(1), device=ids.device)
        x = self.tok(ids) + self.pos(steps)
        x = self.block(x, src_mask=steps[None] > steps[:, None], src_key_padding_mask=~attention_mask)
        return self.head(x)


model = ChatModel().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(91):
    ids, attention_mask, labels = collate([dialogue() for _ in range(16)])
    logits = model(ids, attention_mask)
    loss = F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
