import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(1)
device = torch.device("cuda")
VOCAB, DOCS = 20, [8, 6, 10]


class BlockMask:
    def __init__(self, segment):
        self.segment = segment

    def to(self, target):
        return type(self)(self.segment.to(target))

    def dense(self):
        return self.segment[:, None] == self.segment[None, :]


class CausalBlockMask(BlockMask):
    def dense(self):
        return super().dense().tril()


class PatternModel(nn.Module):
    def __init__(self, dim=48):
        super().__init__()
        self.tok, self.pos = nn.Embedding(VOCAB, dim), nn.Embedding(max(DOCS), dim)
        self.qkv, self.out = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.head = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, VOCAB))

    def forward(self, ids, positions, mask):
        x = self.tok(ids) + self.pos(positions)
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, attn_mask=mask.dense())
        return self.head(x + self.out(y.transpose(1, 2).flatten(2)))


def pack(n):
    docs = [torch.randint(1, 5, (n, size + 1)).cumsum(1) % VOCAB for size in DOCS]
    return torch.cat([d[:, :-1] for d in docs], 1).to(device), torch.cat([d[:, 1:] for d in docs], 1).to(device)


segment = torch.repeat_interleave(torch.arange(len(DOCS)), torch.tensor(DOCS))
mask = CausalBlockMask(segment).to(device)
positions = torch.cat([torch.arange(size) for size in DOCS]).to(device)
model = PatternModel().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(181):
    ids, targets = pack(16)
    loss = F.cross_entropy(model(ids, positions, mask).flatten(0, 1), targets.flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
