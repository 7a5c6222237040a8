"""A training step through Stepper, Accelerate and Fabric, over the same step written by hand.

    OMP_NUM_THREADS=1 python benchmarks/stepper.py

The model is small, so that the libraries' own cost shows. They take turns, timed in CPU seconds.
"""

import logging
import statistics
import time

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from lightning.fabric import Fabric
from torch import nn

import ammeter

ROUNDS, STEPS = 60, 15
X, Y = torch.randn(8, 64), torch.randint(10, (8,))


def parts():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 10))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
    return model, optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-5, total_steps=10**5)


def by_hand(precision, clip):
    model, optimizer, schedule = parts()
    scaler = torch.amp.GradScaler("cpu")

    def unscaled():
        if precision == "bf16":
            with torch.autocast("cpu", dtype=torch.bfloat16):
                loss = nn.functional.cross_entropy(model(X), Y)
        else:
            loss = nn.functional.cross_entropy(model(X), Y)
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    def scaled():
        with torch.autocast("cpu", dtype=torch.float16):
            loss = nn.functional.cross_entropy(model(X), Y)
        scaler.scale(loss).backward()
        if clip:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        before = scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        if scaler.get_scale() >= before:
            schedule.step()
        optimizer.zero_grad()

    return scaled if precision == "fp16" else unscaled


def by_stepper(precision, clip):
    model, optimizer, schedule = parts()
    step = ammeter.Stepper(optimizer, precision=precision, scheduler=schedule, clip_norm=clip)

    def run():
        with step.autocast():
            loss = nn.functional.cross_entropy(model(X), Y)
        step(loss)

    return run


def by_accelerate(precision, clip):
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = Accelerator(cpu=True, mixed_precision="bf16" if precision == "bf16" else "no")
    model, optimizer, schedule = accelerator.prepare(*parts())

    def run():
        accelerator.backward(nn.functional.cross_entropy(model(X), Y))
        if clip:
            accelerator.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    return run


def by_fabric(precision, clip):
    fabric = Fabric(accelerator="cpu", precision="bf16-mixed" if precision == "bf16" else "32-true")
    model, optimizer, schedule = parts()
    model, optimizer = fabric.setup(model, optimizer)

    def run():
        fabric.backward(nn.functional.cross_entropy(model(X), Y))
        if clip:
            fabric.clip_gradients(model, optimizer, max_norm=clip)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    return run


def seconds(run):
    start = time.process_time()
    for _ in range(STEPS):
        run()
    return (time.process_time() - start) / STEPS


def main():
    logging.disable(logging.INFO)
    for precision in ("fp16", "bf16", "fp32"):
        for clip in (1.0, None):
            makers = {"by hand": by_hand, "Stepper": by_stepper}
            if precision != "fp16":  # neither scales losses on the CPU
                makers |= {"Accelerate": by_accelerate, "Fabric": by_fabric}
            runs = {name: make(precision, clip) for name, make in makers.items()}
            rounds = [{name: seconds(run) for name, run in runs.items()} for _ in range(ROUNDS + 1)][1:]
            base = statistics.median(times["by hand"] for times in rounds)
            ratios = [
                f"{name} {statistics.median(times[name] / times['by hand'] for times in rounds):.2f}x"
                for name in list(runs)[1:]
            ]
            print(f"{precision}, {'clipped' if clip else 'unclipped'}: by hand {base * 1e3:.2f} ms,", *ratios)


if __name__ == "__main__":
    main()
