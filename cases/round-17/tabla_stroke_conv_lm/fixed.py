import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(28)
device = torch.device("cuda")
VOCAB, SEQ, DIM = 14, 20, 32
START = VOCAB


class Block(nn.Module):
    def __init__(self, dilation):
        super().__init__()
        self.conv = nn.Conv1d(DIM, 2 * DIM, 3, dilation=dilation, padding=2 * dilation)

    def forward(self, x):
        return x + F.glu(self.conv(x)[..., : x.size(-1)], dim=1)


class StrokeModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB + 1, DIM)
        self.blocks = nn.Sequential(Block(1), Block(2))
        self.head = nn.Conv1d(DIM, VOCAB, 1)

    def forward(self, ids):
        context = ids.roll(1, dims=1)
        context[:, 0] = START
        return self.head(self.blocks(self.embed(context).transpose(1, 2)))


def phrases(n):
    return (torch.randint(1, 4, (n, SEQ)).cumsum(1) % VOCAB).to(device)


model = StrokeModel().to(device)
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(91):
    ids = phrases(24)
    loss = F.cross_entropy(model(ids), ids)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
