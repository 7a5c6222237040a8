import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

device = torch.device("cuda")
EPOCHS = 8
torch.manual_seed(0)
mixing = torch.randn(14, 4)


def make_fleeces(count):
    fibres = torch.randn(count, 14)
    return TensorDataset(fibres, (fibres @ mixing).argmax(1))


train_loader = DataLoader(make_fleeces(640), batch_size=64, shuffle=True)
val_loader = DataLoader(make_fleeces(200), batch_size=64)
model = nn.Sequential(nn.Linear(14, 48), nn.ReLU(), nn.Dropout(0.1), nn.Linear(48, 4)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
scheduler = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0=EPOCHS, eta_min=1e-4)


@torch.no_grad()
def accuracy():
    model.eval()
    correct = 0
    for fibres, grades in val_loader:
        correct += (model(fibres.to(device)).argmax(1) == grades.to(device)).sum().item()
    return correct / len(val_loader.dataset)


for epoch in range(EPOCHS):
    model.train()
    for index, (fibres, grades) in enumerate(train_loader):
        scheduler.step(epoch + index / len(train_loader))
        loss = F.cross_entropy(model(fibres.to(device)), grades.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} lr {scheduler.get_last_lr()[0]:.5f} val accuracy {accuracy():.3f}")
