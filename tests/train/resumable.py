"""A small job that draws on every source of randomness, and can be cut off after any save."""

import random

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

import ammeter
from tests.train.models import batch, flat, loss_of, mlp

EPOCHS = 3


class Cut(Exception):
    pass


class Augmented(torch.utils.data.Dataset):
    def __init__(self, length):
        self.x, self.y = batch(length)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index] + 0.1 * (torch.rand(4) + random.random() + np.random.rand()), self.y[index]


def train(folder, *, cut=None, seed=0, device="cpu", wrap=None, half=False, own_generator=False, **loading):
    """Returns the final weights, each epoch's mean loss, and how many saves this call made."""
    rank = dist.get_rank() if dist.is_initialized() else 0
    model = mlp(seed, middle=lambda: nn.Sequential(nn.LayerNorm(8), nn.Dropout(0.2))).to(device)
    model = model.half() if half else model
    model = wrap(model) if wrap else model
    for seeder in (torch.manual_seed, random.seed, np.random.seed):
        seeder(seed + rank)
    data = Augmented(14 * (dist.get_world_size() if wrap else 1))
    order = {"sampler": DistributedSampler(data)} if wrap else {"shuffle": True}
    generator = torch.Generator().manual_seed(seed) if own_generator else None
    loader = DataLoader(data, 3, generator=generator, **order, **loading)
    optimizer = torch.optim.AdamW(model.parameters(), fused=device == "cuda")
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 5 * np.cos(n / 10))
    step = ammeter.Stepper(optimizer, precision="fp16", scheduler=schedule, accumulate=2, growth_interval=2)
    mean, log = ammeter.metrics.Mean(), {"losses": []}
    checkpoints = ammeter.Checkpoints(folder, best="min", model=model, step=step, mean=mean, log=log)
    saves = 0

    def save(metric=None):
        nonlocal saves
        checkpoints.save(metric)
        saves += 1
        if saves == cut:
            raise Cut

    for _, batches in checkpoints.epochs(loader, EPOCHS):
        for x, y in ammeter.prefetch(batches, device):
            with step.autocast():
                loss = loss_of(model, x * (1 + 0.1 * np.random.rand()), y)
            step(loss, weight=len(y))
            mean.update(loss, len(y))
            save()
        step.flush()
        log["losses"].append(mean.compute())
        mean.reset()
        save(log["losses"][-1])
    assert step.updates > 3
    whole = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]
    return flat(whole).tolist(), log["losses"], saves
