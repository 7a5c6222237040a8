"""Whole features of a training script: scalers, optimizers, random draws, checkpointing, DataParallel."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.cuda_build


def gpu(*shape):
    return torch.rand(*shape, device="cuda")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scaler", [lambda: torch.amp.GradScaler(), lambda: torch.cuda.amp.GradScaler()])
@pytest.mark.parametrize("how", ["fused", "foreach", "capturable"])
def test_a_scaler_skips_overflows_and_then_the_model_learns(cuda, scaler, how):
    model, scaler, x = nn.Linear(4, 1).cuda(), scaler(), gpu(8, 4)
    optimizer = torch.optim.AdamW(model.parameters(), 0.2, **{how: True})
    losses = []
    for _ in range(20):
        with torch.autocast("cuda"):
            loss = F.mse_loss(model(x), x.sum(1, keepdim=True))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        assert nn.utils.clip_grad_norm_(model.parameters(), 1.0).is_cuda
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert scaler.get_scale() < 65536 and losses[0] == losses[1] > 4 * losses[-1]
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert optimizer.state[model.weight]["exp_avg"].is_cuda


def test_sparse_gradients_train(cuda):
    table = nn.Embedding(4, 2, sparse=True).cuda()
    before = table.weight.detach().clone()
    table(torch.tensor([1]).cuda()).sum().backward()
    torch.optim.SparseAdam(table.parameters()).step()
    assert table.weight.grad.is_cuda and (table.weight != before).any(1).tolist() == [
        False,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_replays_autocast_and_dropout(cuda, reentrant):
    layer = nn.Linear(8, 8).cuda()

    def block(x):
        return F.dropout(layer(x + torch.ones(8, device=x.device)))

    def gradients(run):
        torch.manual_seed(1)
        x = gpu(4, 8).requires_grad_()
        layer.zero_grad()
        with torch.autocast("cuda"):
            loss = run(x).square().sum()
        loss.backward()
        return x.grad, layer.weight.grad, gpu(2)

    recomputed = gradients(lambda x: checkpoint(block, x, use_reentrant=reentrant))
    assert all(map(torch.equal, recomputed, gradients(block)))


DRAWS = [lambda: gpu(8), lambda: torch.randperm(20, device="cuda"), lambda: F.dropout(torch.ones(40).cuda())]


@pytest.mark.parametrize("draw", DRAWS)
def test_the_gpu_has_its_own_random_stream(cuda, draw):
    on_cpu, on_gpu = torch.get_rng_state(), torch.cuda.get_rng_state()
    first = draw()
    assert torch.equal(on_cpu, torch.get_rng_state()) and not torch.equal(first, draw())
    torch.cuda.set_rng_state(on_gpu)
    torch.rand(3)
    on_cpu = torch.get_rng_state()
    assert torch.equal(first, draw())
    torch.cuda.manual_seed(0)
    assert torch.equal(first, draw()) and torch.equal(on_cpu, torch.get_rng_state())
    assert on_gpu.shape == (16,) and torch.cuda.initial_seed() == 0


def test_a_cuda_generator_repeats_itself(cuda):
    generator = torch.Generator(device="cuda").manual_seed(3)
    twin, state = copy.deepcopy(generator), torch.cuda.get_rng_state()
    first, second, again = (torch.rand(4, device="cuda", generator=g) for g in (generator, generator, twin))
    assert torch.equal(first, again) and not torch.equal(first, second)
    assert generator.device.type == "cuda" and torch.equal(state, torch.cuda.get_rng_state())
    assert isinstance(generator, torch.Generator) and isinstance(torch.default_generator, torch.Generator)


def test_a_gradient_penalty_stays_on_the_gpu(cuda):
    critic, x = nn.Conv1d(2, 1, 3).cuda(), gpu(2, 2, 5).requires_grad_()
    with torch.autocast("cuda"):
        score = critic(x).tanh()
    (slope,) = torch.autograd.grad(score, x, torch.ones_like(score), create_graph=True)
    slope.norm().backward()
    assert slope.is_cuda and critic.weight.grad.is_cuda and critic.weight.grad.abs().sum() > 0


class WithLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(1, momentum=1.0)

    def forward(self, x, *, tag):
        return {"rows": self.norm(x), "loss": self.norm.bias.sum() * len(x) * len(tag)}


def test_data_parallel_splits_the_batch_as_real_gpus_do(virtual):
    model = nn.DataParallel(WithLoss()).cuda()
    output = model(torch.tensor([[0.0], [2], [4], [10], [20]]), tag="ab")
    output["loss"].sum().backward()
    assert output["rows"].shape == (5, 1) and output["rows"].is_cuda and output["loss"].shape == (2,)
    assert model.module.norm.running_mean.item() == 2  # the first GPU's three rows alone
    assert model.module.norm.bias.grad.item() == 10
    with pytest.raises(RuntimeError, match="must have its parameters and buffers on device cuda:0"):
        model.cpu()(torch.ones(4, 1), tag="")


def test_cuda_inside_a_replica_means_the_replicas_device(virtual):
    model = nn.Linear(2, 1).cuda(1)
    model.register_forward_hook(lambda module, inputs, output: output + torch.ones(1).cuda())
    assert nn.DataParallel(model, [1, 0], output_device=0)(torch.ones(4, 2)).device.index == 0


def test_data_parallel_on_one_gpu_moves_the_module_and_its_input(cuda):
    model = nn.DataParallel(nn.Linear(2, 1), device_ids=[0])
    assert model(torch.ones(3, 2)).is_cuda and next(iter(model.state_dict())) == "module.weight"
