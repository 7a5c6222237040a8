"""Times `tensor_core_mm` beside float32 `mm` and MMA-Sim.

    python benchmarks/tensor_core.py [--size 1024] [--rounds 7]

One-thread figures are CPU time. The gain from a second thread is wall time, so it needs two idle cores.
"""

import argparse
import time
from functools import partial

import torch

from ammeter import tensor_core_mm

SETUPS = [
    ("v100", "fp16", "fp32"),
    ("a100", "tf32", "fp32"),
    ("a100", "bf16", "fp32"),
    ("h100", "fp16", "fp32"),
    ("h100", "e4m3", "fp32"),
    ("b200", "e4m3", "fp32"),
    ("a100", "fp16", "fp16"),
]
MMASIM_SIZE = 256  # it takes a minute at 1024


def best_times(clock, rounds, *jobs):
    """The shortest time of each job. They take turns, so a change of load touches all alike."""
    times = [[] for _ in jobs]
    for _ in range(rounds):
        for job, taken in zip(jobs, times, strict=True):
            start = clock()
            job()
            taken.append(clock() - start)
    return [min(taken) for taken in times]


def on_threads(count, job):
    torch.set_num_threads(count)
    job()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    size, rounds = options.size, options.rounds
    torch.manual_seed(0)
    torch.set_num_threads(1)
    a, b, c = torch.randn(3, size, size)

    print(f"{size} cubed, one thread\ngpu   format accumulator      ms  GMAC/s  x float32 mm")
    for gpu, format, accumulator in SETUPS:
        exact = partial(tensor_core_mm, a, b, c, gpu=gpu, format=format, accumulator=accumulator)
        ours, plain = best_times(time.process_time, rounds, exact, partial(torch.mm, a, b))
        figures = f"{ours * 1e3:7.0f} {size**3 / ours / 1e9:7.1f} {ours / plain:13.1f}"
        print(f"{gpu:5} {format:6} {accumulator:11} {figures}")

    from mmasim.nv_ptx import MMA

    x, y, z = (matrix[:MMASIM_SIZE, :MMASIM_SIZE].contiguous() for matrix in (a, b, c))
    peer = partial(MMA("Ampere", "m16n8k16.f32.f16.f16.f32"), x.half(), y.half(), z)
    exact = partial(tensor_core_mm, x, y, z, gpu="a100", format="fp16")
    assert torch.equal(exact(), peer())
    ours, theirs = best_times(time.process_time, 3, exact, peer)
    print(f"a100 fp16, {len(x)} cubed: {theirs / ours:.0f}x as fast as MMA-Sim, with the same bits")

    exact = partial(tensor_core_mm, a, b, c, gpu="a100", format="fp16")
    one, two = best_times(time.perf_counter, 3 * rounds, *(partial(on_threads, n, exact) for n in (1, 2)))
    print(f"a100 fp16, {size} cubed: {one / two:.2f}x from a second thread")


if __name__ == "__main__":
    main()
