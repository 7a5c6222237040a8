import math
import os
import tempfile

import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
TOTAL, WARMUP, PEAK = 80, 8, 1e-2
torch.manual_seed(0)
probes = torch.randn(768, 10, device=device)
smoke = torch.tanh(probes[:, :1] * probes[:, 1:2]) + 0.5 * probes[:, 2:3]


def rate_at(step):
    if step < WARMUP:
        return PEAK * (step + 1) / WARMUP
    return PEAK * 0.5 * (1 + math.cos(math.pi * (step - WARMUP) / (TOTAL - WARMUP)))


def session(path, budget):
    model = nn.Sequential(nn.Linear(10, 48), nn.GELU(), nn.Linear(48, 1)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=PEAK)
    start = 0
    if os.path.exists(path):
        state = torch.load(path, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        start = state["last_step"] + 1
    for step in range(start, min(TOTAL, start + budget)):
        for group in optimizer.param_groups:
            group["lr"] = rate_at(step)
        rows = torch.randint(640, (64,), generator=torch.Generator().manual_seed(step)).to(device)
        loss = F.mse_loss(model(probes[rows]), smoke[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "last_step": step}, path)
    with torch.no_grad():
        print(f"step {step} val mse {F.mse_loss(model(probes[640:]), smoke[640:]).item():.4f}")


with tempfile.TemporaryDirectory() as folder:
    for _ in range(3):
        session(os.path.join(folder, "state.pt"), budget=30)
