import os
import tempfile

import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
EPOCHS, BATCH = 10, 64
torch.manual_seed(0)
signals = torch.randn(896, 20)
codes = (signals @ torch.randn(20, 6)).argmax(1)
signals, codes = signals.to(device), codes.to(device)
train_x, train_y, val_x, val_y = signals[:640], codes[:640], signals[640:], codes[640:]


def job(path, epoch_budget):
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 6)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-4)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones=[4, 8], gamma=0.1)
    start = 0
    if os.path.exists(path):
        state = torch.load(path, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        scheduler.load_state_dict(state["scheduler"])
        start = state["epoch"]
    for epoch in range(start, min(EPOCHS, start + epoch_budget)):
        model.train()
        order = torch.randperm(len(train_x), generator=torch.Generator().manual_seed(epoch))
        for rows in order.to(device).split(BATCH):
            loss = F.cross_entropy(model(train_x[rows]), train_y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        lr = optimizer.param_groups[0]["lr"]
        scheduler.step()
        model.eval()
        with torch.no_grad():
            accuracy = (model(val_x).argmax(1) == val_y).float().mean().item()
        print(f"epoch {epoch} lr {lr:.4f} val accuracy {accuracy:.3f}")
        state = {"epoch": epoch + 1, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        state["scheduler"] = scheduler.state_dict()
        torch.save(state, path)


with tempfile.TemporaryDirectory() as folder:
    checkpoint = os.path.join(folder, "checkpoint.pt")
    job(checkpoint, epoch_budget=3)
    job(checkpoint, epoch_budget=7)
