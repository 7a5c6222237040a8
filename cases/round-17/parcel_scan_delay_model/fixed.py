import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(29)
device = torch.device("cuda")
PAD, VOCAB, MAX_LEN, DIM = 0, 16, 18, 32


def histories(n):
    lengths = torch.randint(3, MAX_LEN + 1, (n,))
    rows = [torch.randint(1, VOCAB, (int(size),)) for size in lengths]
    delayed = torch.stack([(row == 1).any() for row in rows]).float()
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD)
    return ids.to(device), lengths.to(device), delayed.to(device)


class DelayModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.tok, self.pos = nn.Embedding(VOCAB, DIM), nn.Embedding(MAX_LEN, DIM)
        self.qkv = nn.Linear(DIM, 3 * DIM)
        self.head = nn.Sequential(nn.LayerNorm(DIM), nn.Linear(DIM, 1))

    def forward(self, ids, lengths):
        x = self.tok(ids) + self.pos(torch.arange(ids.size(1), device=ids.device))
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return self.head(x[torch.arange(len(ids), device=ids.device), lengths - 1]).squeeze(-1)


model = DelayModel().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(91):
    ids, lengths, delayed = histories(32)
    loss = F.binary_cross_entropy_with_logits(model(ids, lengths), delayed)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")

model.eval()
with torch.no_grad():
    ids, lengths, delayed = histories(128)
    print(f"accuracy {((model(ids, lengths) > 0) == delayed.bool()).float().mean().item():.3f}")
