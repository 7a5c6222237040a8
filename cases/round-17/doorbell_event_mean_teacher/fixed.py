import copy

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(25)
device = torch.device("cuda")
BANDS, FRAMES, EVENTS, MOMENTUM = 8, 16, 5, 0.02
signatures = torch.randn(EVENTS, BANDS, 1, device=device)


def clips(n):
    label = torch.randint(EVENTS, (n,), device=device)
    return 2.0 + 0.4 * signatures[label] + torch.randn(n, BANDS, FRAMES, device=device), label


@torch.no_grad()
def update_average(teacher, student):
    for mine, theirs in zip(teacher.parameters(), student.parameters()):
        mine.lerp_(theirs, MOMENTUM)
    for mine, theirs in zip(teacher.buffers(), student.buffers()):
        if mine.is_floating_point():
            mine.lerp_(theirs, MOMENTUM)
        else:
            mine.copy_(theirs)


student = nn.Sequential(
    nn.Conv1d(BANDS, 24, 3, bias=False),
    nn.BatchNorm1d(24),
    nn.ReLU(),
    nn.AdaptiveAvgPool1d(1),
    nn.Flatten(),
    nn.Linear(24, EVENTS),
).to(device)
teacher = copy.deepcopy(student).requires_grad_(False).eval()
opt = torch.optim.Adam(student.parameters(), lr=3e-2)
for step in range(181):
    x, label = clips(32)
    loss = F.cross_entropy(student(x), label)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
    update_average(teacher, student)

with torch.no_grad():
    x, label = clips(512)
    print(f"teacher loss {F.cross_entropy(teacher(x), label).item():.4f}")
