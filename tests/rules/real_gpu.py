"""With RULES_ON_REAL_GPU=1, the rules' scripts run on this machine's GPU and not on the virtual one."""

import os
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist

IS_WANTED = os.environ.get("RULES_ON_REAL_GPU") == "1"


@contextmanager
def real_gpu():
    """Ranks share the first GPU. NCCL refuses that, so their CUDA tensors go through gloo."""
    set_device, start = torch.cuda.set_device, dist.init_process_group
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "set_device", lambda device: set_device(0))
        patch.setattr(dist, "init_process_group", lambda backend=None, **options: start("gloo", **options))
        yield
