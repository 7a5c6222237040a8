import copy

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(21)
device = torch.device("cuda")
VOCAB, TAGS, AVERAGE_DECAY, STEPS, LOSS_SCALE = 40, 6, 1e-4, 300, 128.0
lexicon = torch.randint(TAGS, (VOCAB,), device=device)


def sentences(n):
    words = torch.randint(VOCAB, (n, 10), device=device)
    return words, lexicon[words]


def tag_loss(net, words, tags):
    return F.cross_entropy(net(words).float().flatten(0, 1), tags.flatten())


model = nn.Sequential(nn.Embedding(VOCAB, 16), nn.Tanh(), nn.Linear(16, TAGS)).to(device).half()
masters = [p.detach().float().requires_grad_() for p in model.parameters()]
opt = torch.optim.Adam(masters, lr=2e-3)
average = [p.detach().clone() for p in model.parameters()]

for step in range(1, STEPS + 1):
    loss = tag_loss(model, *sentences(16))
    model.zero_grad()
    (loss * LOSS_SCALE).backward()
    for master, p in zip(masters, model.parameters()):
        master.grad = p.grad.float() / LOSS_SCALE
    if not torch.isfinite(nn.utils.clip_grad_norm_(masters, 5.0)):
        continue
    opt.step()
    rate = max(AVERAGE_DECAY, 1 / step)
    with torch.no_grad():
        for i, (master, p) in enumerate(zip(masters, model.parameters())):
            p.copy_(master)
            average[i] = (1 - rate) * average[i] + rate * p
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")

averaged = copy.deepcopy(model).eval()
with torch.no_grad():
    for p, value in zip(averaged.parameters(), average):
        p.copy_(value)
    print(f"averaged model loss {tag_loss(averaged, *sentences(128)).item():.4f}")
