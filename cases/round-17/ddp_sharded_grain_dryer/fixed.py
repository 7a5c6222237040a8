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


class ShardedMLP(nn.Module):
    def __init__(self, up, down):
        super().__init__()
        self.up_weight = nn.Parameter(up.weight.detach().chunk(world, 0)[rank].clone())
        self.up_bias = nn.Parameter(up.bias.detach().chunk(world, 0)[rank].clone())
        self.down_weight = nn.Parameter(down.weight.detach().chunk(world, 1)[rank].clone())
        self.down_bias = nn.Parameter(down.bias.detach().clone())

    def forward(self, x):
        h = F.gelu(F.linear(EnterSplit.apply(x), self.up_weight, self.up_bias))
        partial = F.linear(h, self.down_weight)
        return LeaveSplit.apply(partial) + self.down_bias


def gather(shard, dim):
    parts = [torch.empty_like(shard) for _ in range(world)]
    dist.all_gather(parts, shard.detach().contiguous())
    return torch.cat(parts, dim)


# The ranks hold one model between them and read the same batches.
torch.manual_seed(0)
sensors = torch.randn(768, 12).to(device)
moisture = 2 + torch.tanh(sensors[:, :3] * sensors[:, 3:6])
model = ShardedMLP(nn.Linear(12, 64), nn.Linear(64, 3)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

for epoch in range(6):
    for rows in torch.randperm(640).to(device).split(64):
        loss = F.mse_loss(model(sensors[rows]), moisture[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

with torch.no_grad():
    hidden = F.gelu(F.linear(sensors[640:], gather(model.up_weight, 0), gather(model.up_bias, 0)))
    dense = F.linear(hidden, gather(model.down_weight, 1), model.down_bias)
if rank == 0:
    print(f"val mse of the merged model {F.mse_loss(dense, moisture[640:]).item():.4f}")
dist.destroy_process_group()
