"""Tells how large a loader's batches are."""

import multiprocessing
import os
import select
import signal
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import IterableDataset

_PATIENCE = 3.0


def values_in(batch: object) -> int:
    if isinstance(batch, torch.Tensor):
        return batch.numel()
    parts = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else ()
    return sum(map(values_in, parts))


def foreseen_values(loader: Any) -> int:
    """The values in a batch, judged by one sample before workers have loaded thousands; 0 if unknown.

    Reading a sample may open files and draw random numbers, so a fork does it, and only where the loader
    is about to fork workers itself.
    """
    context = loader.multiprocessing_context or multiprocessing
    forks = sys.platform == "linux" and context.get_start_method(allow_none=True) in (None, "fork")
    if not (forks and loader.num_workers and loader.batch_size) or isinstance(
        loader.dataset, IterableDataset
    ):
        return 0
    answer, telling = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            torch.set_num_threads(1)
            samples = min(loader.batch_size, len(loader.dataset))
            os.write(telling, str(values_in(loader.dataset[0]) * samples).encode())
        finally:
            os._exit(0)
    os.close(telling)
    try:
        waiting = select.poll()
        waiting.register(answer, select.POLLIN)
        return int(os.read(answer, 32) or 0) if waiting.poll(_PATIENCE * 1000) else 0
    finally:
        os.close(answer)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
