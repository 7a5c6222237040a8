import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)
device = torch.device("cuda")
VOCAB, SEQ, DIM, KERNEL = 16, 12, 32, 3


class LocalMix(nn.Module):
    def __init__(self):
        super().__init__()
        self.depthwise = nn.Conv1d(DIM, DIM, KERNEL, padding=KERNEL // 2, groups=DIM)
        self.pointwise = nn.Conv1d(DIM, DIM, 1)

    def forward(self, x):
        x = x.transpose(1, 2)
        return self.pointwise(self.depthwise(x)).transpose(1, 2)


class GatedModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(VOCAB, DIM), LocalMix()
        self.norm, self.gates = nn.LayerNorm(DIM), nn.Linear(DIM, 2 * DIM)
        self.head = nn.Linear(DIM, VOCAB)

    def forward(self, ids):
        x = self.embed(ids)
        x = x + self.mix(x)
        candidate, gate = self.gates(self.norm(x)).chunk(2, dim=-1)
        state, states = torch.zeros_like(x[:, 0]), []
        for c, z in zip(candidate.unbind(1), gate.sigmoid().unbind(1)):
            state = torch.lerp(state, c, z)
            states.append(state)
        return self.head(x + torch.stack(states, 1))


model = GatedModel().to(device)
opt = torch.optim.Adam(model.parameters(), lr=1e-2)
for step in range(91):
    text = (torch.randint(1, 5, (32, SEQ + 1)).cumsum(1) % VOCAB).to(device)
    loss = F.cross_entropy(model(text[:, :-1]).transpose(1, 2), text[:, 1:])
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
