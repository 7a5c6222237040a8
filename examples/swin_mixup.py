"""A small Swin transformer on digits, with mixup, accumulation and OneCycleLR.

Needs torchvision and scikit-learn.
"""

import argparse
import math

import torch
from sklearn.datasets import load_digits
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import SwinTransformer

import ammeter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--precision", default="auto")
args = parser.parse_args()
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"

digits = load_digits()
images = (torch.tensor(digits.images, dtype=torch.float32)[:, None] / 8 - 1).expand(-1, 3, -1, -1)
labels = torch.tensor(digits.target)
train_loader = DataLoader(TensorDataset(images[:1440], labels[:1440]), batch_size=32, shuffle=True)
test_loader = DataLoader(TensorDataset(images[1440:], labels[1440:]), batch_size=128)

model = SwinTransformer(
    patch_size=[2, 2], embed_dim=32, depths=[2, 1], num_heads=[2, 4], window_size=[2, 2], num_classes=10
).to(device)
optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
accumulate = 2
updates = args.epochs * math.ceil(len(train_loader) / accumulate)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=3e-3, total_steps=updates)
# The stepper advances the schedule once per update, and holds it when float16 overflows.
step = ammeter.Stepper(
    optimizer, precision=args.precision, scheduler=schedule, clip_norm=1.0, accumulate=accumulate
)
mixing = torch.distributions.Beta(0.2, 0.2)

for epoch in range(args.epochs):
    metrics = ammeter.metrics.Collection(loss=ammeter.metrics.Mean(), accuracy=ammeter.metrics.Accuracy())
    model.train()
    for x, y in ammeter.prefetch(train_loader):
        share = mixing.sample().item()
        with step.autocast():
            logits = model(share * x + (1 - share) * x.roll(1, 0))
            loss = share * F.cross_entropy(logits, y) + (1 - share) * F.cross_entropy(logits, y.roll(1))
        step(loss, weight=len(y))
        metrics["loss"].update(loss, len(y))
    step.flush()

    model.eval()
    with torch.no_grad(), step.autocast():
        for x, y in ammeter.prefetch(test_loader):
            metrics["accuracy"].update(model(x), y)
    print("epoch {}: loss {loss:.3f} accuracy {accuracy:.3f}".format(epoch, **metrics.compute()))
