"""The arithmetic of accumulating weighted batches into one update."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ammeter.base.errors import UsageError

Number = float | Tensor

_TINY = 1e-30  # stands for a divisor of zero


def checked_weight(weight: object, device: torch.device) -> Number:
    if isinstance(weight, Tensor):
        if weight.numel() != 1:
            raise UsageError(f"weight must be one number for the batch, not shape {list(weight.shape)}")
        if weight.device.type != "cpu":
            return weight.detach().reshape(()).to(device, torch.float64, copy=True)
        weight = weight.item()
    if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
        raise UsageError(f"weight must be a finite number, zero or more, not {weight!r}")
    return float(weight)


@dataclass
class Window:
    """The gradients always hold `sum(weight * gradient) / divisor`, and end with the total as the divisor.

    Until the total is known, the divisor is what it would be if every batch were as heavy as the heaviest so
    far. So a count of tokens never pushes float16 gradients into overflow, and equal weights give the very
    bits of `loss / size`. Weights that are on the device stay there.
    """

    size: int
    batches: int = 0  # finished ones
    weighted: bool = False
    total: Number = 0.0
    divisor: Number | None = None
    weight: Number | None = None  # of the batch that has had a backward pass and no `step()` yet
    agreed: bool = False  # every rank has this divisor

    @property
    def started(self) -> bool:
        return self.divisor is not None

    @property
    def on_last_batch(self) -> bool:
        return self.batches + 1 >= self.size

    def add_batch(self, weight: Number | None) -> Number:
        """Returns the divisor that the window should have now."""
        if self.started and self.weighted != (weight is not None):
            raise UsageError("either every batch of an accumulation window has a weight, or none has")
        self.weighted = weight is not None
        self.weight = 1.0 if weight is None else weight
        self.total = self.total + self.weight
        if self.on_last_batch:
            return self.total
        return _larger(self.size * self.weight, 0.0 if self.divisor is None else self.divisor)

    def end_batch(self) -> None:
        self.batches += 1
        self.weight = None

    def set_divisor(self, divisor: Number, rescale: Callable[[Number], None]) -> None:
        before, self.divisor = self.divisor, _larger(divisor, _TINY)
        if before is not None:
            ratio = before / self.divisor
            if isinstance(ratio, Tensor) or ratio != 1:
                rescale(ratio)

    def share_of(self, loss: Tensor) -> Tensor:
        assert self.divisor is not None and self.weight is not None
        if isinstance(self.divisor, Tensor) or isinstance(self.weight, Tensor):
            return loss / torch.div(self.divisor, self.weight).to(loss.device)
        if self.divisor == self.weight:
            return loss
        return loss / (self.divisor / self.weight if self.weight else math.inf)

    def weightless(self) -> bool | Tensor:
        """Whether the finished window has nothing to learn from."""
        assert self.divisor is not None
        return self.divisor <= _TINY


def _larger(a: Number, b: Number) -> Number:
    if isinstance(a, Tensor):
        return a.clamp(min=b)
    return b.clamp(min=a) if isinstance(b, Tensor) else max(a, b)
