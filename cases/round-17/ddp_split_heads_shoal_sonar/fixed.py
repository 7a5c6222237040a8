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
WIDTH, HEAD_DIM = 32, 8
LOCAL = WIDTH // world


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


class ProjectionNorm(nn.Module):
    """RMSNorm over the full query or key projection."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(LOCAL))

    def forward(self, x):
        variance = EnterSplit.apply(LeaveSplit.apply(x.square().sum(-1, keepdim=True))) / WIDTH
        return x * torch.rsqrt(variance + 1e-6) * self.weight


class ShoalModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(6, WIDTH), nn.Linear(WIDTH, 1)
        qkv, out = torch.randn(3, WIDTH, WIDTH) / WIDTH ** 0.5, torch.randn(WIDTH, WIDTH) / WIDTH ** 0.5
        self.qkv = nn.Parameter(qkv.chunk(world, 1)[rank].reshape(3 * LOCAL, WIDTH).clone())
        self.out = nn.Parameter(out.chunk(world, 1)[rank].clone())
        self.q_norm, self.k_norm = ProjectionNorm(), ProjectionNorm()

    def forward(self, echoes):
        h = self.stem(echoes)
        q, k, v = F.linear(EnterSplit.apply(h), self.qkv).chunk(3, -1)
        q, k = self.q_norm(q), self.k_norm(k)
        q, k, v = (t.unflatten(-1, (-1, HEAD_DIM)).transpose(1, 2) for t in (q, k, v))
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        h = h + LeaveSplit.apply(F.linear(mixed, self.out))
        return self.head(h.mean(1)).squeeze(-1)


# The ranks hold one model between them and read the same batches.
torch.manual_seed(0)
model = ShoalModel().to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(40):
    echoes = torch.randn(32, 10, 6).to(device)
    loss = F.mse_loss(model(echoes), echoes[..., 0].amax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0 and step % 10 == 9:
        print(f"step {step} loss {loss.item():.4f}")
dist.destroy_process_group()
