"""Runs an unmodified script in the precision that it was not written for."""

import threading
from typing import Any

import torch
from torch import nn

from ammeter.base.patching import Patches
from ammeter.train.nested import widen


def force_float32(patches: Patches) -> None:
    """Autocast regions stay, switched off. Leaving one restores the flag as usual."""

    def enter(original: Any, region: torch.autocast) -> Any:
        result = original(region)
        torch.set_autocast_enabled("cuda", False)
        return result

    patches.wrap(torch.autocast, "__enter__", enter)


class _Depth(threading.local):
    inside = False


def force_mixed(patches: Patches, dtype: torch.dtype) -> None:
    """Each model runs under autocast and returns float32, so that losses and NumPy get what they expect."""
    depth = _Depth()

    def call(original: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if depth.inside or next(module.parameters(), None) is None:
            return original(module, *args, **kwargs)
        depth.inside = True
        try:
            with torch.autocast("cuda", dtype):
                return widen(original(module, *args, **kwargs))
        finally:
            depth.inside = False

    patches.wrap(nn.Module, "__call__", call)
