"""The rules know Apex's semantics."""

import math

import pytest
from torch import nn

import ammeter
from tests.train.models import batch, loss_of, mlp, sgd


def findings(train):
    with ammeter.watch() as report:
        train()
    return [finding.rule for finding in report.findings]


@pytest.mark.parametrize("level", ["O0", "O1", "O2"])
@pytest.mark.parametrize("delay", [False, True])
def test_clipping_after_scale_loss_is_clean_with_several_losses_and_overflows(amp, level, delay):
    def train():
        model = mlp(middle=lambda: nn.BatchNorm1d(8)).cuda()
        model, optimizer = amp.initialize(model, sgd(model, 0.1), opt_level=level, num_losses=2, verbosity=0)
        for seed in range(12):
            optimizer.zero_grad()
            for loss_id, delay_unscale in [(0, delay), (0, False), (1, False)]:
                loss = 4 * loss_of(model, *batch(8, seed + loss_id, "cuda"))
                with amp.scale_loss(loss, optimizer, loss_id, delay_unscale=delay_unscale) as scaled:
                    scaled.backward()
            nn.utils.clip_grad_norm_(amp.master_params(optimizer), 1.0)
            optimizer.step()
        assert amp.state_dict()["loss_scaler0"]["loss_scale"] < 2**16 and math.isfinite(loss.item())

    assert findings(train) == []


def test_clipping_inside_scale_loss_is_reported(amp):
    def train():
        model = mlp().cuda()
        model, optimizer = amp.initialize(model, sgd(model, 0.1), verbosity=0)
        for seed in range(8):
            optimizer.zero_grad()
            with amp.scale_loss(loss_of(model, *batch(8, seed, "cuda")), optimizer) as scaled:
                scaled.backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

    assert findings(train) == ["scaled-grads-read"]


@pytest.mark.parametrize("later", [False, True])
def test_fp16_optimizer_is_clean(apex, later):
    def train():
        model = apex.fp16_utils.network_to_half(mlp().cuda())
        adam = apex.optimizers.FusedAdam(model.parameters())
        optimizer = apex.fp16_utils.FP16_Optimizer(adam, dynamic_loss_scale=True, verbose=False)
        for seed in range(8):
            optimizer.zero_grad()
            optimizer.backward(loss_of(model, *batch(8, seed, "cuda")), update_master_grads=not later)
            optimizer.backward(loss_of(model, *batch(8, -seed, "cuda")))
            optimizer.clip_master_grads(1.0)
            optimizer.step()

    assert findings(train) == []
