import os

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
local_rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(local_rank)
device = torch.device("cuda", local_rank)
STEPS, MICRO, ROWS, WIDTH, MAX_NORM = 30, 2, 32, 48, 0.5
is_first = rank == 0

torch.manual_seed(0)
stages = [
    nn.Sequential(nn.Linear(10, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH)),
    nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, 1)),
]
stage = stages[rank].to(device)
optimizer = torch.optim.SGD(stage.parameters(), lr=0.05, momentum=0.9)
stream = torch.Generator().manual_seed(1)


def next_micro_batch():
    weather = torch.randn(ROWS, 10, generator=stream).to(device)
    return weather, 3 * weather[:, :1] + 2 * weather[:, 1:2].abs()


def clip_gradients(parameters):
    return nn.utils.clip_grad_norm_(parameters, MAX_NORM)


for step in range(STEPS):
    optimizer.zero_grad()
    step_loss = torch.zeros((), device=device)
    for _ in range(MICRO):
        weather, fuel = next_micro_batch()
        incoming = torch.empty(ROWS, WIDTH, device=device)
        if is_first:
            hidden = stage(weather)
            dist.send(hidden.detach(), dst=1)
            dist.recv(incoming, src=1)
            hidden.backward(incoming)
        else:
            dist.recv(incoming, src=0)
            incoming.requires_grad_(True)
            loss = F.mse_loss(stage(incoming), fuel) / MICRO
            loss.backward()
            dist.send(incoming.grad, dst=0)
            step_loss += loss.detach()
    norm = clip_gradients(list(stage.parameters()))
    optimizer.step()
    if not is_first and step % 5 == 4:
        print(f"step {step} loss {step_loss.item():.4f} grad norm {norm.item():.3f}")
dist.destroy_process_group()
