import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
VOCAB, WIDTH, LENGTH = 40, 32, 16
torch.manual_seed(0)


class RhymeModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, WIDTH)
        self.smear_gate = nn.Linear(8, 1, bias=False)
        self.smear_lambda = nn.Parameter(torch.zeros(1))
        self.backout_lambda = nn.Parameter(0.2 * torch.ones(1))
        self.up = nn.ModuleList(nn.Linear(WIDTH, 64, bias=False) for _ in range(2))
        self.down = nn.ModuleList(nn.Linear(64, WIDTH, bias=False) for _ in range(2))
        self.head = nn.Linear(WIDTH, VOCAB, bias=False)

    def init_weights(self):
        nn.init.normal_(self.embed.weight)
        for layer in [*self.up, *self.down]:
            nn.init.normal_(layer.weight, std=0.05)
        nn.init.normal_(self.head.weight, std=0.02)

    def forward(self, tokens):
        x = self.embed(tokens)
        previous = F.pad(x[:, :-1], (0, 0, 1, 0))
        x = x + self.smear_lambda * torch.sigmoid(self.smear_gate(x[..., :8])) * previous
        states = []
        for up, down in zip(self.up, self.down):
            x = x + down(F.relu(up(F.layer_norm(x, (WIDTH,)))).square())
            states.append(x)
        x = x - self.backout_lambda * states[0]
        return self.head(F.layer_norm(x, (WIDTH,)))


def draw_batch(count=16):
    steps = torch.randint(1, 4, (count, LENGTH + 1), device=device)
    tokens = (torch.randint(VOCAB, (count, 1), device=device) + steps.cumsum(1)) % VOCAB
    return tokens[:, :-1], tokens[:, 1:]


with torch.device("meta"):
    model = RhymeModel()
model.to_empty(device=device)
model.init_weights()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3, weight_decay=0.0)

for step in range(60):
    inputs, targets = draw_batch()
    loss = F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 9:
        print(f"step {step} loss {loss.item():.4f}")
