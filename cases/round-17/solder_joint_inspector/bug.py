import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
EPOCHS, VAL_INTERVAL = 24, 3
torch.manual_seed(0)
joints = torch.randn(640, 16)
grades = (joints @ torch.randn(16, 3) + 2 * torch.randn(640, 3)).argmax(1)
joints, grades = joints.to(device), grades.to(device)


class PlateauHook:
    def __init__(self, base_lr, interval, factor=0.3, min_lr=1e-5):
        self.base_lr = self.current_lr = base_lr
        self.interval, self.factor, self.min_lr = interval, factor, min_lr
        self.best = float("inf")

    def get_lr(self, epoch, val_loss):
        if epoch == 0 or epoch % self.interval != 0:
            return self.base_lr
        if val_loss < self.best:
            self.best = val_loss
        else:
            self.current_lr = max(self.current_lr * self.factor, self.min_lr)
        return self.current_lr

    def before_epoch(self, optimizer, epoch, val_loss):
        lr = self.get_lr(epoch, val_loss)
        for group in optimizer.param_groups:
            group["lr"] = lr


model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 3)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
hook = PlateauHook(0.1, VAL_INTERVAL)
val_loss = None

for epoch in range(EPOCHS):
    hook.before_epoch(optimizer, epoch, val_loss)
    model.train()
    for rows in torch.randperm(384, device=device).split(64):
        loss = F.cross_entropy(model(joints[rows]), grades[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if (epoch + 1) % VAL_INTERVAL == 0:
        model.eval()
        with torch.no_grad():
            val_loss = F.cross_entropy(model(joints[384:]), grades[384:]).item()
        print(f"epoch {epoch} lr {optimizer.param_groups[0]['lr']:.5f} val loss {val_loss:.4f}")
