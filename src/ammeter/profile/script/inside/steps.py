"""Finds where each training step ends."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ammeter.base import loss_scales
from ammeter.base.patching import Patches


class Steps:
    """A step runs from one update by the first optimizer to its next, so a GAN's step holds both players."""

    def __init__(self, patches: Patches, on_step: Callable[[bool], None]) -> None:
        """`on_step` is told whether the update was applied or skipped for an overflow."""
        self.stepping: list[torch.optim.Optimizer] = []  # an optimizer may wrap another
        self.several_optimizers = False
        self._on_step = on_step
        self._leader: object = None
        self._updates = 0
        patches.callback(register_optimizer_step_pre_hook(self._before_update).remove)
        patches.callback(register_optimizer_step_post_hook(self._after_update).remove)
        patches.wrap(torch.amp.GradScaler, "step", self._scaler_step)
        loss_scales.skip_listeners.append(self._skipped)
        patches.callback(loss_scales.skip_listeners.remove, self._skipped)

    def _before_update(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self.stepping.append(optimizer)

    def _after_update(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        del self.stepping[-1:]
        self._updates += 1
        if not self.stepping:
            self._ended(optimizer, applied=True)

    def _scaler_step(self, step: Any, scaler: object, optimizer: object, *args: Any, **kwargs: Any) -> Any:
        before = self._updates
        result = step(scaler, optimizer, *args, **kwargs)
        if self._updates == before:
            self._skipped(optimizer)
        return result

    def _skipped(self, optimizer: object) -> None:
        self._ended(optimizer, applied=False)

    def _ended(self, optimizer: object, applied: bool) -> None:
        if self._leader is None:
            self._leader = optimizer
        if optimizer is self._leader:
            self._on_step(applied)
        else:
            self.several_optimizers = True
