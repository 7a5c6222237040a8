import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(10)
device = torch.device("cuda")
PAD, IMAGE, EOS, VOCAB, MAX_LEN, KINDS = 0, 1, 2, 24, 10, 6
prototypes = torch.randn(KINDS, 16)


def batch(n):
    kinds = torch.randint(KINDS, (n,))
    ids = torch.full((n, MAX_LEN), PAD)
    for row, kind in zip(ids, kinds.tolist()):
        caption = [IMAGE] + list(range(3 + 2 * kind, 5 + 3 * kind)) + [EOS]
        row[: len(caption)] = torch.tensor(caption)
    return (prototypes[kinds] + 0.2 * torch.randn(n, 16)).to(device), ids.to(device)


class Captioner(nn.Module):
    def __init__(self, dim=32):
        super().__init__()
        self.vision = nn.Linear(16, dim)
        self.tok, self.pos = nn.Embedding(VOCAB, dim), nn.Embedding(MAX_LEN, dim)
        self.block = nn.TransformerDecoderLayer(dim, 4, 64, dropout=0.0, batch_first=True)
        self.head = nn.Linear(dim, VOCAB)

    def forward(self, image, ids):
        steps = torch.arange(ids.size(1), device=ids.device)
        memory = self.vision(image)[:, None]
        return self.head(self.block(self.tok(ids) + self.pos(steps), memory, tgt_mask=steps[None] > steps[:, None]))


model = Captioner().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(61):
    image, ids = batch(24)
    labels = ids.clone()
    labels[labels == PAD] = -100
    labels[labels == IMAGE] = -100
    loss = F.cross_entropy(model(image, ids[:, :-1]).flatten(0, 1), labels[:, 1:].flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")

model.eval()
with torch.no_grad():
    image, ids = batch(64)
    out = ids[:, :1]
    for _ in range(MAX_LEN - 1):
        out = torch.cat([out, model(image, out)[:, -1].argmax(-1, keepdim=True)], 1)
print(f"finished captions {(out == EOS).any(1).float().mean().item():.2f}")
