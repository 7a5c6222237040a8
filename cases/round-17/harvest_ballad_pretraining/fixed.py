import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
VOCAB, LENGTH, BATCH, MICRO = 32, 16, 16, 2
torch.manual_seed(0)


def draw_batch():
    steps = torch.randint(1, 4, (BATCH, LENGTH + 1), device=device)
    tokens = (torch.randint(VOCAB, (BATCH, 1), device=device) + steps.cumsum(1)) % VOCAB
    return tokens[:, :-1], tokens[:, 1:]


class BalladModel(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, width)
        self.rnn = nn.GRU(width, width, batch_first=True)
        self.head = nn.Linear(width, VOCAB)

    def forward(self, tokens):
        return self.head(self.rnn(self.embed(tokens))[0])


def loss_fn(logits, targets):
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")


@torch.no_grad()
def validate(model, batches):
    model.eval()
    tokens = sum(targets.numel() for _, targets in batches)
    losses = [loss_fn(model(inputs), targets) / tokens for inputs, targets in batches]
    model.train()
    return torch.stack(losses).sum().item()


val_batches = [draw_batch() for _ in range(6)]
model = BalladModel().to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

for step in range(1, 41):
    batches = [draw_batch() for _ in range(MICRO)]
    tokens = sum(targets.numel() for _, targets in batches)
    optimizer.zero_grad()
    train_loss = torch.zeros((), device=device)
    for inputs, targets in batches:
        loss = loss_fn(model(inputs), targets) / tokens
        loss.backward()
        train_loss += loss.detach()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    if step % 10 == 0:
        print(f"step {step} train loss {train_loss.item():.4f} val loss {validate(model, val_batches):.4f}")
