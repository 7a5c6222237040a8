import os

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, Dataset, DistributedSampler

SEED = 17


class HumClips(Dataset):
    def __init__(self, count):
        source = torch.Generator().manual_seed(0)
        self.labels = torch.randint(4, (count,), generator=source)
        phase = torch.arange(48) * 0.2 * (self.labels[:, None] + 1)
        self.clips = torch.sin(phase) + 0.3 * torch.randn(count, 48, generator=source)

    def __len__(self):
        return len(self.clips)

    def __getitem__(self, index):
        clip = self.clips[index].roll(int(torch.randint(48, ())))
        return clip + 0.4 * torch.randn(48), self.labels[index]


def reproducible_loader(dataset, batch_size, seed):
    sampler = DistributedSampler(dataset, seed=seed)
    generator = torch.Generator().manual_seed(seed)
    return DataLoader(dataset, batch_size=batch_size, sampler=sampler, num_workers=1, generator=generator)


def main():
    dist.init_process_group("nccl")
    local_rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(local_rank)
    device = torch.device("cuda", local_rank)
    torch.manual_seed(SEED + dist.get_rank())
    loader = reproducible_loader(HumClips(512), 32, SEED)
    model = nn.Sequential(nn.Linear(48, 64), nn.ReLU(), nn.Linear(64, 4)).to(device)
    model = DDP(model, device_ids=[local_rank])
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for epoch in range(3):
        loader.sampler.set_epoch(epoch)
        total = torch.zeros((), device=device)
        for clips, labels in loader:
            loss = F.cross_entropy(model(clips.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"epoch {epoch} loss {total.item() / (dist.get_world_size() * len(loader)):.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
