"""Where torch picks other ops on the CPU than on CUDA, this makes a recorded step look like CUDA's."""

import re
from typing import Any

import torch
from torch.nn import functional

from ammeter.base.patching import Patches
from ammeter.base.torch_private.interception import no_function_modes

_CPU_MARK = re.compile("^_?mkldnn_|(_for)?_cpu(?=_|$)")


def name_on_cuda(op: str) -> str:
    """Which backend CUDA would pick is not known, so the name gives none."""
    op = op.replace("_scaled_dot_product_flash_attention_for_cpu", "scaled_dot_product_attention")
    return _CPU_MARK.sub("", op)


def prefer_cuda_kernels(patches: Patches) -> None:
    patches.wrap(functional, "dropout", _dropout)
    patches.wrap(functional, "scaled_dot_product_attention", _attention)
    patches.wrap(torch.nn.LSTM, "forward", _lstm)


def _lstm(original: Any, *args: Any, **kwargs: Any) -> Any:
    """oneDNN's fused layer would hide the products."""
    backend: Any = torch.backends.mkldnn
    before, backend.enabled = backend.enabled, False
    try:
        return original(*args, **kwargs)
    finally:
        backend.enabled = before


def _dropout(original: Any, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    with no_function_modes():
        is_fusable = training and not inplace and 0 < p < 1 and input.numel() > 0
    return torch.native_dropout(input, p, True)[0] if is_fusable else original(input, p, training, inplace)


def _attention(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Only dropout keeps the CPU from its fused kernel, and the values of a profiled step do not matter."""
    if len(args) > 4:
        return original(*args[:4], 0.0, *args[5:], **kwargs)
    return original(*args, **kwargs | {"dropout_p": 0.0})
