import os

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
local_rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(local_rank)
device = torch.device("cuda", local_rank)
SEALS = 12


class NormalisedSoftmaxLoss(nn.Module):
    def __init__(self, width, classes, scale=12.0):
        super().__init__()
        self.scale = scale
        self.weight = nn.Parameter(0.1 * torch.randn(classes, width))

    def forward(self, embeddings, labels):
        cosine = F.linear(F.normalize(embeddings, dim=1), F.normalize(self.weight, dim=1))
        return F.cross_entropy(self.scale * cosine, labels)


torch.manual_seed(0)
identities = torch.randint(SEALS, (512,))
patterns = torch.randn(SEALS, 30)[identities] + 1.5 * torch.randn(512, 30)
dataset = TensorDataset(patterns, identities)
sampler = DistributedSampler(dataset, seed=0)
loader = DataLoader(dataset, batch_size=32, sampler=sampler)

encoder = nn.Sequential(nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 16)).to(device)
encoder = DDP(encoder, device_ids=[local_rank])
criterion = NormalisedSoftmaxLoss(16, SEALS).to(device)
criterion = DDP(criterion, device_ids=[local_rank])
optimizer = torch.optim.AdamW([*encoder.parameters(), *criterion.parameters()], lr=5e-3)

for epoch in range(5):
    sampler.set_epoch(epoch)
    total = torch.zeros((), device=device)
    for x, labels in loader:
        loss = criterion(encoder(x.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach()
    dist.all_reduce(total)
    if rank == 0:
        print(f"epoch {epoch} loss {total.item() / (world * len(loader)):.4f}")
dist.destroy_process_group()
