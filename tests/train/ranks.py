"""Runs a function on real gloo ranks. They fork from a server that has imported torch once."""

import datetime
import multiprocessing
import os
import pickle
import tempfile
import traceback
from pathlib import Path

import torch.distributed as dist

forking = multiprocessing.get_context("forkserver")
forking.set_forkserver_preload(
    ["torch", "torch._dynamo", "torch.distributed.fsdp", "pytest", "ammeter.train"]
)


def on_ranks(count, function, *args):
    """Each rank's return value. A hang ends as gloo's timeout, in a failed test."""
    with tempfile.TemporaryDirectory() as folder:
        workers = [
            forking.Process(target=_rank, args=(r, count, folder, function, args)) for r in range(count)
        ]
        for worker in workers:
            worker.start()
        try:
            for worker in workers:
                worker.join(240)
        finally:
            for worker in workers:
                worker.kill()
        outcomes = [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count)]
    failures = [failure for _, failure in outcomes if failure]
    assert not failures, "\n".join(failures)
    return [result for result, _ in outcomes]


def _rank(rank, count, folder, function, args):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    try:
        timeout = datetime.timedelta(seconds=90)
        dist.init_process_group("gloo", f"file://{folder}/store", timeout, world_size=count, rank=rank)
        outcome = (function(rank, *args), None)
        if dist.is_initialized():
            dist.barrier()
    except BaseException:
        outcome = (None, f"rank {rank}: {traceback.format_exc()}")
    Path(folder, str(rank)).write_bytes(pickle.dumps(outcome))
    os._exit(0)
