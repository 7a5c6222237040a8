"""With RULES_ON_REAL_GPU=1, the rules' scripts run on this machine's GPU and not on the virtual one."""

import os
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist

IS_WANTED = os.environ.get("RULES_ON_REAL_GPU") == "1"
# They limit the GPU's memory or trip a kernel's assertion, which outlasts a test; or they need a second GPU,
# or sends between ranks, which gloo has only for the CPU.
VIRTUAL_ONLY = (
    "test_devices",
    "out-of-memory",
    "after_half_adam",
    "a_mesh_chooses",
    "tied_embedding",
    "stages_with",
)


@contextmanager
def real_gpu():
    """Ranks share the first GPU. NCCL refuses that, so their CUDA tensors go through gloo."""
    set_device, start = torch.cuda.set_device, dist.init_process_group
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "set_device", lambda device: set_device(0))
        patch.setattr(dist, "init_process_group", lambda backend=None, **options: start("gloo", **options))
        yield
