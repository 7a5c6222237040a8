import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(16)
device = torch.device("cuda")
VOCAB, PROMPT, DIM, HEADS = 32, 384, 32, 2
weight_dtype = torch.bfloat16


def rotary(position_ids, size):
    inv_freq = 10000.0 ** (-torch.arange(0, size, 2, device=position_ids.device) / size)
    angles = position_ids.float()[:, None] * inv_freq
    return angles.cos(), angles.sin()


def rotate(x, cos, sin):
    a, b = x.float().chunk(2, dim=-1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(x.dtype)


class Conditioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.qkv, self.out = nn.Embedding(VOCAB, DIM), nn.Linear(DIM, 3 * DIM), nn.Linear(DIM, 8)

    def forward(self, tokens, position_ids):
        q, k, v = self.qkv(self.embed(tokens)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        cos, sin = rotary(position_ids, DIM // HEADS)
        y = F.scaled_dot_product_attention(rotate(q, cos, sin), rotate(k, cos, sin), v)
        return self.out(y.transpose(1, 2).flatten(2))


styles = torch.randn(VOCAB, 8, device=device)
model = Conditioner().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=2e-2)
for step in range(91):
    tokens = torch.randint(VOCAB, (2, PROMPT), device=device)
    target = styles[tokens[:, :-1]]
    text_ids = torch.arange(PROMPT).to(device=device, dtype=weight_dtype)
    with torch.autocast("cuda", dtype=weight_dtype):
        pred = model(tokens, text_ids)
    loss = F.mse_loss(pred[:, 1:].float(), target)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
