import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(6)
device = torch.device("cuda")
VOCAB, PAD, CLASSES, MAX_LEN, DIM = 60, 0, 5, 18, 32


def descriptions(n):
    labels = torch.randint(CLASSES, (n,))
    ids = torch.randint(1 + CLASSES, VOCAB, (n, MAX_LEN))
    lengths = torch.randint(4, 14, (n,))
    ids[torch.arange(n), (torch.rand(n) * lengths).long()] = labels + 1
    mask = torch.arange(MAX_LEN)[None] < lengths[:, None]
    return ids.masked_fill(~mask, PAD).to(device), mask.long().to(device), labels.to(device)


class LabelAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, DIM, padding_idx=PAD)
        self.queries = nn.Parameter(torch.randn(CLASSES, DIM))
        self.key, self.value = nn.Linear(DIM, DIM, bias=False), nn.Linear(DIM, DIM)
        self.score = nn.Linear(DIM, 1, bias=False)

    def forward(self, ids, attention_mask):
        x = self.embed(ids)
        q = self.queries.expand(len(ids), 1, -1, -1)
        mask = (attention_mask == 0)[:, None, None, :]
        pooled = F.scaled_dot_product_attention(q, self.key(x)[:, None], self.value(x)[:, None], attn_mask=mask)
        return self.score(pooled[:, 0]).squeeze(-1)


model = LabelAttention().to(device)
opt = torch.optim.Adam(model.parameters(), lr=5e-3)
for step in range(121):
    ids, mask, labels = descriptions(32)
    loss = F.cross_entropy(model(ids, mask), labels)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")

model.eval()
with torch.no_grad():
    ids, mask, labels = descriptions(256)
    print(f"accuracy {(model(ids, mask).argmax(-1) == labels).float().mean().item():.3f}")
