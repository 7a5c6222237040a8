"""What imitating a GPU costs: one training step, over the same step in plain float32 on the CPU.

    OMP_NUM_THREADS=1 python benchmarks/emulation.py

Needs torchvision. The variants take turns, and each is timed in CPU seconds.
"""

import statistics
import time
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models import resnet18

import ammeter
from ammeter.hardware.gpus import find_gpu
from ammeter.virtual.device import virtual_gpu

ROUNDS = 7
MODELS = {
    "ResNet-18, 8 x 3 x 128 x 128": (lambda: resnet18(num_classes=10), (8, 3, 128, 128)),
    "MLP, 64 x 256": (lambda: nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)), (64, 256)),
}
# Each with its context, its device, and the type that autocast uses.
VARIANTS = {
    "plain float32": (nullcontext, "cpu", None),
    "emulate, TF32": (lambda: ammeter.emulate("a100"), "cpu", None),
    "emulate, float16": (lambda: ammeter.emulate("a100"), "cpu", torch.float16),
    "virtual GPU, TF32": (lambda: virtual_gpu(find_gpu("a100")), "cuda", None),
    "virtual GPU, float16": (lambda: virtual_gpu(find_gpu("a100")), "cuda", torch.float16),
}


def step_time(make_model, shape, device, dtype):
    model = make_model().to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    inputs, labels = torch.randn(shape, device=device), torch.randint(10, shape[:1], device=device)

    def step():
        start = time.process_time()
        with torch.autocast(device, dtype, enabled=dtype is not None):
            loss = F.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return time.process_time() - start

    repeats = max(1, int(0.2 / step()))
    return statistics.median(step() for _ in range(repeats))


def main():
    for name, (make_model, shape) in MODELS.items():
        times = {variant: [] for variant in VARIANTS}
        for _ in range(ROUNDS):
            for variant, (context, device, dtype) in VARIANTS.items():
                with context():
                    times[variant].append(step_time(make_model, shape, device, dtype))
        print(name)
        plain = statistics.median(times["plain float32"])
        for variant, seconds in times.items():
            median = statistics.median(seconds)
            print(f"  {variant:22}{1000 * median:8.2f} ms  {median / plain:5.2f}x")


if __name__ == "__main__":
    main()
