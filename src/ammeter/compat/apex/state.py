"""Amp's API has no object to hold its state, so all of it is here, where it can be undone."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.optim import Optimizer

from ammeter.base.patching import Patches
from ammeter.compat.apex.scaling import ScaledOptimizer, Scaler
from ammeter.train.float32 import without_autocast


class State:
    def __init__(self) -> None:
        self.enabled: bool | None = None  # None until `initialize`
        self.verbose = True
        self.scalers: list[Scaler] = []
        self.optimizers: dict[Optimizer, ScaledOptimizer] = {}
        self.patches = Patches()
        self.casts_on: str | None = None  # a device type
        self._casts = ExitStack()

    def start_casts(self, device_type: str) -> None:
        """Apex rewrote torch's functions for the whole process. Autocast, left on, does the same."""
        self.stop_casts()
        undo = self._casts
        undo.callback(torch.set_autocast_enabled, device_type, torch.is_autocast_enabled(device_type))
        undo.callback(torch.set_autocast_dtype, device_type, torch.get_autocast_dtype(device_type))
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_enabled(device_type, True)
        torch.set_autocast_dtype(device_type, torch.float16)
        torch.set_autocast_cache_enabled(False)  # no region ever ends to clear it
        self.casts_on = device_type

    def stop_casts(self) -> None:
        self._casts.close()
        self.casts_on = None

    @contextmanager
    def casts_disabled(self) -> Iterator[None]:
        before, self.casts_on = self.casts_on, None
        try:
            with without_autocast():
                yield
        finally:
            self.casts_on = before

    def reset(self) -> None:
        self.stop_casts()
        self.patches.close()
        self.optimizers.clear()
        self.enabled, self.scalers = None, []


STATE = State()
