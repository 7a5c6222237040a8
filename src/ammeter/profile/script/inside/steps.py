"""Finds where each training step ends."""

from collections.abc import Callable

from ammeter.loop.events import OptimizerStep
from ammeter.loop.hand_updates import HandUpdates
from ammeter.loop.records import Optimizer
from ammeter.loop.training_loop import Loop


class Steps:
    """A step runs from one update by the first optimizer to its next, so a GAN's step holds both players."""

    def __init__(self, loop: Loop, on_step: Callable[[bool], None]) -> None:
        """`on_step` is told whether the update was applied or skipped for an overflow."""
        self.several_optimizers = False
        self.updates = loop.updates
        self._on_step = on_step
        self._leader: Optimizer | None = None
        loop.updates.listeners.append(self._ended)
        loop.use(HandUpdates).is_timed = True

    @property
    def are_by_hand(self) -> bool:
        """Such an update shows only as the next backward pass begins, so a step ends with a forward pass."""
        return self._leader is not None and self._leader.is_by_hand

    def _ended(self, step: OptimizerStep) -> None:
        self._leader = self._leader or step.optimizer
        if step.optimizer is self._leader:
            self._on_step(not step.skipped)
        else:
            self.several_optimizers = True
