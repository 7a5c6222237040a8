from types import SimpleNamespace

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

args = SimpleNamespace(num_epoch=12, batch_size=32, learning_rate=1e-3, decay_epochs=2, num_classes=5)
device = torch.device("cuda")
torch.manual_seed(0)


def make_clips(count):
    labels = torch.randint(args.num_classes, (count,))
    bands = torch.arange(20)[None, :, None]
    ridge = torch.exp(-(bands - 4 * labels[:, None, None] - 2) ** 2 / 6)
    return TensorDataset(0.5 * ridge + torch.randn(count, 20, 24), labels)


train_loader = DataLoader(make_clips(320), batch_size=args.batch_size, shuffle=True)
test_loader = DataLoader(make_clips(128), batch_size=args.batch_size)
model = nn.Sequential(
    nn.Conv1d(20, 32, 3, padding=1), nn.ReLU(),
    nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(32, args.num_classes),
).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=args.learning_rate, weight_decay=5e-4)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=args.learning_rate, gamma=0.8)


@torch.no_grad()
def evaluate():
    model.eval()
    correct = 0
    for clips, labels in test_loader:
        correct += (model(clips.to(device)).argmax(1) == labels.to(device)).sum().item()
    return correct / len(test_loader.dataset)


for epoch in range(args.num_epoch):
    model.train()
    for clips, labels in train_loader:
        loss = F.cross_entropy(model(clips.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} lr {scheduler.get_last_lr()[0]:.6f} accuracy {evaluate():.3f}")
    scheduler.step()
