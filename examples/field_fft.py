"""A 3-D network learns to undo diffusion, with a spectral loss on a 12 x 10 x 6 grid.

cuFFT refuses these sizes in float16. `in_fp32` runs the loss in float32 and keeps its gradient.
"""

import argparse

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import ammeter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--precision", default="auto")
args = parser.parse_args()
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"


def diffuse(field):
    return 0.5 * field + 0.5 * F.avg_pool3d(F.pad(field, [1] * 6, mode="circular"), 3, stride=1)


@ammeter.in_fp32
def spectral_loss(predicted, true):
    spectra = [torch.fft.rfftn(field, dim=(2, 3, 4), norm="ortho") for field in (predicted, true)]
    return (spectra[0] - spectra[1]).abs().mean()


before = torch.randn(100, 1, 12, 10, 6)
after = diffuse(before)
train_loader = DataLoader(TensorDataset(after[:80], before[:80]), batch_size=4, shuffle=True)
test_loader = DataLoader(TensorDataset(after[80:], before[80:]), batch_size=8)

model = nn.Sequential(
    nn.Conv3d(1, 8, 3, padding=1, padding_mode="circular"), nn.GELU(), nn.Conv3d(8, 1, 1)
).to(device)
step = ammeter.Stepper(torch.optim.Adam(model.parameters(), lr=2e-2), precision=args.precision)

for epoch in range(args.epochs):
    for x, y in ammeter.prefetch(train_loader):
        with step.autocast():
            predicted = model(x)
            loss = F.mse_loss(predicted, y) + spectral_loss(predicted, y)
        step(loss)

    error = ammeter.metrics.Mean()
    with torch.no_grad(), step.autocast():
        for x, y in ammeter.prefetch(test_loader):
            error.update(spectral_loss(model(x), y), weight=len(y))
    print(f"epoch {epoch}: spectral error {error.compute():.4f}")
