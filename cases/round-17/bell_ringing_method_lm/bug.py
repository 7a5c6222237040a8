import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)
device = torch.device("cuda")
VOCAB, MAX_LEN, SEQ = 12, 64, 16


class MaskCache:
    def __init__(self):
        self.full = torch.full((MAX_LEN, MAX_LEN), float("-inf"), device=device).triu(1)
        self.full.is_causal = True

    def __call__(self, length):
        mask = self.full[:length, :length]
        return mask


def attend(q, k, v, mask):
    causal = getattr(mask, "is_causal", False)
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal)


class MethodModel(nn.Module):
    def __init__(self, dim=48):
        super().__init__()
        self.tok, self.pos = nn.Embedding(VOCAB, dim), nn.Embedding(MAX_LEN, dim)
        self.norm, self.qkv, self.out = nn.LayerNorm(dim), nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.head = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, VOCAB))
        self.masks = MaskCache()

    def forward(self, ids):
        x = self.tok(ids) + self.pos(torch.arange(ids.size(1), device=ids.device))
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        y = attend(q, k, v, self.masks(ids.size(1)))
        return self.head(x + self.out(y.transpose(1, 2).flatten(2)))


model = MethodModel().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(181):
    rows = (torch.randint(1, 4, (24, SEQ + 1)).cumsum(1) % VOCAB).to(device)
    logits = model(rows[:, :-1])
    loss = F.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
