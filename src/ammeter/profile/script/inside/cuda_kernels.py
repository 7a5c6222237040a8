"""Where torch picks other ops on the CPU than on CUDA, this makes a recorded step look like CUDA's."""

import re
from typing import Any

import torch

from ammeter.base.patching import Patches

_CPU_MARK = re.compile("^_?mkldnn_|(_for)?_cpu(?=_|$)")


def name_on_cuda(op: str) -> str:
    return _CPU_MARK.sub("", op)


def prefer_cuda_kernels(patches: Patches) -> None:
    for layer in (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN):
        patches.wrap(layer, "forward", _unfused)


def _unfused(original: Any, *args: Any, **kwargs: Any) -> Any:
    """A fused recurrent layer, cuDNN's or oneDNN's, would hide the products."""
    backends: list[Any] = [torch.backends.cudnn, torch.backends.mkldnn]
    with Patches() as patches:
        for backend in backends:
            patches.callback(setattr, backend, "enabled", backend.enabled)
            backend.enabled = False
        return original(*args, **kwargs)
