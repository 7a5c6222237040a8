"""Classification on several ranks, with exact accuracy and the best checkpoint. Run it again to resume.

    torchrun --nproc-per-node 2 examples/ddp_digits.py
    ammeter run --nproc 2 examples/ddp_digits.py

Needs scikit-learn.
"""

import argparse
import os

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import ammeter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--precision", default="auto")
parser.add_argument("--folder", default="runs/ddp_digits")
args = parser.parse_args()
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cuda":
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
backend = "nccl" if device == "cuda" else "gloo"
if "RANK" in os.environ:
    dist.init_process_group(backend)
else:  # started without a launcher: one rank
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)

digits = load_digits()
images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
labels = torch.tensor(digits.target)
train, test = TensorDataset(images[:1440], labels[:1440]), TensorDataset(images[1440:], labels[1440:])
train_loader = DataLoader(train, batch_size=32, sampler=DistributedSampler(train))
# 357 test images do not divide by two. DistributedSampler would count one of them twice.
test_loader = DataLoader(test, batch_size=64, sampler=ammeter.EvalSampler(test))

network = nn.Sequential(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(576, 10))
model = nn.parallel.DistributedDataParallel(network.to(device))
step = ammeter.Stepper(torch.optim.AdamW(model.parameters(), lr=1e-2), precision=args.precision, accumulate=2)
checkpoints = ammeter.Checkpoints(args.folder, best="max", model=model, step=step)

for epoch, batches in checkpoints.epochs(train_loader, args.epochs):
    model.train()
    for x, y in ammeter.prefetch(batches):
        with step.autocast():
            loss = nn.functional.cross_entropy(model(x), y)
        step(loss, weight=len(y))
    step.flush()

    model.eval()
    accuracy = ammeter.metrics.Accuracy()
    with torch.no_grad(), step.autocast():
        for x, y in ammeter.prefetch(test_loader):
            accuracy.update(model(x), y)
    score = accuracy.compute()
    is_best = checkpoints.save(metric=score)
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: accuracy {score:.4f}{' (best)' if is_best else ''}")

dist.destroy_process_group()
