"""Correct use of the library draws no finding."""

import pytest
import torch
from torch import nn

import ammeter
from tests.train.models import batch, loss_of, mlp


def findings(train):
    with ammeter.watch() as report:
        train()
    return [(finding.rule, finding.message) for finding in report.findings]


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16", "half"])
def test_weighted_accumulation_with_a_schedule(cuda, precision, fused):
    def train():
        model = mlp().cuda().half() if precision == "half" else mlp().cuda()
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=12)
        name = "fp16" if precision == "half" else precision
        step = ammeter.Stepper(
            optimizer, precision=name, scheduler=schedule, clip_norm=1.0, accumulate=2, init_scale=2**20
        )
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*batch(23)), 5, shuffle=True)
        for _ in range(4):
            for x, y in ammeter.prefetch(loader):
                with step.autocast():
                    loss = loss_of(model, x, y)
                assert step(loss, weight=len(y)).grad_norm != 0
            step.flush()

    assert findings(train) == []


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_gan_with_a_gradient_penalty(cuda, accumulate):
    def train():
        generator, critic = nn.Linear(4, 4).cuda(), mlp().cuda()
        generator_step, critic_step = (
            ammeter.Stepper(torch.optim.Adam(net.parameters()), precision="fp16", accumulate=accumulate)
            for net in (generator, critic)
        )
        for seed in range(16):
            real = batch(8, seed, "cuda")[0].requires_grad_()
            with critic_step.autocast():
                fake, score = generator(torch.randn_like(real)), critic(real)
                (slope,) = critic_step.grad(score, real)
                loss = (critic(fake.detach()) - score).float().mean() + (
                    slope.norm(dim=1) - 1
                ).square().mean()
            critic_step(loss)
            with generator_step.autocast():
                loss = -critic(fake).float().mean()
            generator_step(loss)

    assert findings(train) == []
