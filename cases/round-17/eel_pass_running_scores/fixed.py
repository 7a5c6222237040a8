import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

device = torch.device("cuda")
torch.manual_seed(0)
mixing = torch.randn(12, 3)


class RunningMean:
    def __init__(self):
        self.value, self.seen = 0.0, 0

    def add(self, batch_mean, size):
        self.seen += size
        self.value += (batch_mean - self.value) * size / self.seen


def make_passes(count):
    sensors = torch.randn(count, 12)
    return TensorDataset(sensors, (sensors @ mixing).argmax(1))


train_loader = DataLoader(make_passes(640), batch_size=64, shuffle=True)
val_loader = DataLoader(make_passes(197), batch_size=64)
model = nn.Sequential(nn.Linear(12, 48), nn.ReLU(), nn.Linear(48, 3)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)

for epoch in range(6):
    model.train()
    for sensors, labels in train_loader:
        loss = F.cross_entropy(model(sensors.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    val_loss, val_accuracy = RunningMean(), RunningMean()
    with torch.no_grad():
        for sensors, labels in val_loader:
            logits, labels = model(sensors.to(device)), labels.to(device)
            val_loss.add(F.cross_entropy(logits, labels).item(), len(labels))
            val_accuracy.add((logits.argmax(1) == labels).float().mean().item(), len(labels))
    print(f"epoch {epoch} val loss {val_loss.value:.4f} accuracy {val_accuracy.value:.3f}")
