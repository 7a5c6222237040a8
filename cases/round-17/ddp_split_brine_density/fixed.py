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


class EnterSplit(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        grad = grad.contiguous().clone()
        dist.all_reduce(grad)
        return grad


class LeaveSplit(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x = x.contiguous().clone()
        dist.all_reduce(x)
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad


class BrineModel(nn.Module):
    def __init__(self, width=24, hidden=64):
        super().__init__()
        self.stem = nn.Linear(8, width)
        up, down = nn.Linear(width, hidden), nn.Linear(hidden, 2)
        self.up_weight = nn.Parameter(up.weight.detach().chunk(world, 0)[rank].clone())
        self.up_bias = nn.Parameter(up.bias.detach().chunk(world, 0)[rank].clone())
        self.down_weight = nn.Parameter(down.weight.detach().chunk(world, 1)[rank].clone())
        self.down_bias = nn.Parameter(down.bias.detach().clone()) if rank == 0 else None

    def forward(self, x):
        h = EnterSplit.apply(torch.tanh(self.stem(x)))
        h = F.gelu(F.linear(h, self.up_weight, self.up_bias))
        return LeaveSplit.apply(F.linear(h, self.down_weight, self.down_bias))


# The ranks hold one model between them and read the same batches.
torch.manual_seed(0)
model = BrineModel().to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(40):
    samples = torch.randn(64, 8).to(device)
    loss = F.mse_loss(model(samples), 1 + samples[:, :2] + samples[:, 2:4].abs())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0 and step % 10 == 9:
        print(f"step {step} loss {loss.item():.4f}")
dist.destroy_process_group()
