"""A torchvision model under Fabric. Arguments: the number of GPUs, then `mistake` to plant one."""

import sys

import torch
import torch.nn.functional as F
from lightning.fabric import Fabric
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import ShuffleNetV2

fabric = Fabric(accelerator="cuda", devices=int(sys.argv[1]), precision="16-mixed")
fabric.launch()
fabric.seed_everything(0)

targets = (torch.arange(64) % 2).float()
data = TensorDataset(torch.randn(64, 3, 32, 32) + targets.view(-1, 1, 1, 1), targets)
with fabric.init_module():
    model = ShuffleNetV2([1, 1, 1], [8, 8, 8, 8, 16], num_classes=1)
model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.05, momentum=0.9))
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
train, held_out = fabric.setup_dataloaders(DataLoader(data, 8, shuffle=True), DataLoader(data, 16))

for _ in range(2):
    model.train()
    for images, labels in train:
        scores = model(images)
        assert scores.is_cuda and scores.dtype == torch.float32  # Fabric widens what the model returns
        if "mistake" in sys.argv:
            loss = (scores - labels).square().mean()  # silent-broadcast
        else:
            loss = F.binary_cross_entropy_with_logits(scores.squeeze(1), labels)
        optimizer.zero_grad()
        fabric.backward(loss)
        fabric.clip_gradients(model, optimizer, max_norm=1.0, error_if_nonfinite=False)
        optimizer.step()
    schedule.step()
    model.eval()
    with torch.no_grad():
        right = sum(((model(images).squeeze(1) > 0) == labels).sum() for images, labels in held_out)
    fabric.print("accuracy", fabric.all_reduce(right, reduce_op="sum").item() / len(data))
fabric.save("last.ckpt", {"model": model, "optimizer": optimizer})
