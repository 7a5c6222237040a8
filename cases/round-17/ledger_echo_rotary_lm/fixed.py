import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(33)
device = torch.device("cuda")
VOCAB, SEQ, DIM, HEADS = 16, 320, 32, 2


def rotate_pairs(x):
    return torch.stack([-x[..., 1::2], x[..., 0::2]], -1).flatten(-2)


class RotaryModel(nn.Module):
    def __init__(self):
        super().__init__()
        size = DIM // HEADS
        inv_freq = (10.0**4) ** (-torch.arange(0, size, 2) / size)
        angles = torch.outer(torch.arange(SEQ).float(), inv_freq).repeat_interleave(2, dim=-1)
        self.register_buffer("cos", angles.cos().bfloat16(), persistent=False)
        self.register_buffer("sin", angles.sin().bfloat16(), persistent=False)
        self.embed, self.qkv = nn.Embedding(VOCAB, DIM), nn.Linear(DIM, 3 * DIM)
        self.head = nn.Sequential(nn.LayerNorm(DIM), nn.Linear(DIM, VOCAB))

    def forward(self, ids):
        x = self.embed(ids)
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        q, k = (t * self.cos + rotate_pairs(t) * self.sin for t in (q, k))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.head(x + y.transpose(1, 2).flatten(2))


model = RotaryModel().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(61):
    ids = (torch.randint(1, 3, (2, SEQ + 1)).cumsum(1) % VOCAB).to(device)
    with torch.autocast("cuda", dtype=torch.bfloat16):
        logits = model(ids[:, :-1])
    loss = F.cross_entropy(logits.float().flatten(0, 1), ids[:, 1:].flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
