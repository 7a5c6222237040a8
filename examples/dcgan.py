"""A DCGAN on digits. Each player has a stepper, and so a loss scale, of its own.

Compare `--precision fp16` with `--precision fp32` at the same `--seed`. Needs scikit-learn.
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import softplus
from torch.utils.data import DataLoader

import ammeter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--precision", default="auto")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)
device = "cuda" if torch.cuda.is_available() else "cpu"

images = torch.tensor(load_digits().images, dtype=torch.float32)[:, None] / 8 - 1
loader = DataLoader(images, batch_size=64, shuffle=True, drop_last=True)

generator = nn.Sequential(
    *(nn.ConvTranspose2d(16, 32, 2, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
    *(nn.ConvTranspose2d(32, 16, 4, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
    *(nn.ConvTranspose2d(16, 1, 4, 2, 1), nn.Tanh()),
).to(device)
discriminator = nn.Sequential(
    *(nn.Conv2d(1, 16, 4, 2, 1), nn.LeakyReLU(0.2)),
    *(nn.Conv2d(16, 32, 4, 2, 1, bias=False), nn.BatchNorm2d(32), nn.LeakyReLU(0.2)),
    nn.Conv2d(32, 1, 2),  # logits: no sigmoid
).to(device)
g_step, d_step = (
    ammeter.Stepper(
        torch.optim.Adam(player.parameters(), lr=2e-3, betas=(0.5, 0.999)),
        precision=args.precision,
        init_scale=4096,
    )
    for player in (generator, discriminator)
)

for epoch in range(args.epochs):
    means = ammeter.metrics.Collection(
        d=ammeter.metrics.Mean(), g=ammeter.metrics.Mean(), gap=ammeter.metrics.Mean()
    )
    for real in ammeter.prefetch(loader):
        with d_step.autocast():
            fake = generator(torch.randn(len(real), 16, 1, 1, device=device))
            real_loss = softplus(-discriminator(real).float()).mean()
            fake_loss = softplus(discriminator(fake.detach()).float()).mean()
        d_step.backward(real_loss)
        d_step.backward(fake_loss)
        d_step.step()

        with g_step.autocast():
            g_loss = softplus(-discriminator(fake).float()).mean()
        g_step(g_loss)

        means["d"].update(real_loss + fake_loss)
        means["g"].update(g_loss)
        means["gap"].update(
            (fake.detach().float().mean(0) - real.mean(0)).abs()
        )  # between the average images
    print(
        "epoch {}: discriminator {d:.3f} generator {g:.3f} pixel gap {gap:.3f}".format(
            epoch, **means.compute()
        )
    )
