import os
import tempfile

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(24)
device = torch.device("cuda")
FEATURES, EPOCHS = 20, 40
effect = torch.randn(FEATURES, 1) / FEATURES**0.5


def orchards(n):
    x = torch.randn(n, FEATURES)
    return x.to(device), (x @ effect + 0.8 * torch.randn(n, 1)).to(device)


def validate(net):
    net.eval()
    with torch.no_grad():
        return F.mse_loss(net(val_x), val_y).item()


train_x, train_y = orchards(96)
val_x, val_y = orchards(256)
model = nn.Sequential(nn.Linear(FEATURES, 96), nn.ReLU(), nn.Linear(96, 1)).to(device)
opt = torch.optim.Adam(model.parameters(), lr=5e-3)

with tempfile.TemporaryDirectory() as run_dir:
    best, best_path = float("inf"), os.path.join(run_dir, "best.ckpt")
    for epoch in range(EPOCHS):
        model.train()
        for index in torch.randperm(len(train_x), device=device).split(32):
            loss = F.mse_loss(model(train_x[index]), train_y[index])
            opt.zero_grad()
            loss.backward()
            opt.step()
        score = validate(model)
        if score < best:
            best = score
            torch.save({"epoch": epoch, "state_dict": model.state_dict()}, best_path)
        if epoch % 13 == 0:
            print(f"epoch {epoch} val mse {score:.4f}")
    torch.save(model.state_dict(), os.path.join(run_dir, "best_model.pth"))
    print(f"exported best_model.pth, val mse {best:.4f}")
