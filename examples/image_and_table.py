"""A binary classifier of images and table columns: EfficientNet-B1, label smoothing, exact accuracy.

It tells odd digits from even ones. Needs torchvision and scikit-learn.
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import efficientnet_b1

import ammeter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--samples", type=int, default=1440, help="how many to train on")
parser.add_argument("--precision", default="auto")
args = parser.parse_args()
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"

digits = load_digits()
pixels = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
images = F.interpolate(pixels, size=32).expand(-1, 3, -1, -1)
columns = pixels.flatten(1) - pixels.flatten(1).mean(0)  # stand-ins for a patient's age, sex and so on
odd = torch.tensor(digits.target % 2, dtype=torch.float32)
train = TensorDataset(images[: args.samples], columns[: args.samples], odd[: args.samples])
test = TensorDataset(images[1440:], columns[1440:], odd[1440:])
train_loader = DataLoader(train, batch_size=32, shuffle=True, drop_last=True)
test_loader = DataLoader(test, batch_size=128, sampler=ammeter.EvalSampler(test))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = efficientnet_b1(num_classes=16)
        self.table = nn.Sequential(nn.Linear(64, 256), nn.ReLU())
        self.head = nn.Linear(16 + 256, 1)

    def forward(self, image, row):
        return self.head(torch.cat([self.image(image), self.table(row)], dim=1)).squeeze(1)


model = Classifier().to(device)
fresh = [*model.table.parameters(), *model.head.parameters()]
groups = [{"params": model.image.parameters(), "lr": 1e-4}, {"params": fresh, "lr": 1e-2}]
step = ammeter.Stepper(torch.optim.AdamW(groups, fused=True), precision=args.precision, clip_norm=1.0)

for epoch in range(args.epochs):
    model.train()
    for image, row, label in ammeter.prefetch(train_loader):
        with step.autocast():
            # Only the loss sees the smoothed labels; no prediction could ever equal 0.05 or 0.95.
            loss = F.binary_cross_entropy_with_logits(model(image, row), 0.9 * label + 0.05)
        step(loss)

    model.eval()
    accuracy = ammeter.metrics.Accuracy()
    with torch.no_grad(), step.autocast():
        for image, row, label in ammeter.prefetch(test_loader):
            accuracy.update(model(image, row), label)
    print(f"epoch {epoch}: accuracy {accuracy.compute():.3f}")
