"""Keeps one stepper's half-accumulated gradients out of the way of another's backward pass.

A GAN's generator loss also writes into the discriminator's `.grad`. `backward(inputs=...)` would prevent
that, but FSDP and reentrant activation checkpointing do not work with it.
"""

import threading
import weakref
from collections.abc import Sequence

from torch import Tensor


class _Current(threading.local):
    turn: "weakref.ref[Turn] | None" = None


_current = _Current()


class Turn:
    def __init__(self) -> None:
        self._parameters: Sequence[Tensor] = ()
        self._must_copy = False
        self._set_aside: list[Tensor | None] | None = None

    def take(self, parameters: Sequence[Tensor], must_copy: bool) -> None:
        """Put our gradients back on `parameters`, after setting aside those of whoever ran last."""
        other = None if _current.turn is None else _current.turn()
        if other is not self:
            if other is not None:
                other._step_aside()
            _current.turn = weakref.ref(self)
        if self._set_aside is not None:
            for parameter, gradient in zip(self._parameters, self._set_aside, strict=True):
                parameter.grad = gradient
        self._parameters, self._must_copy, self._set_aside = parameters, must_copy, None

    def end(self) -> None:
        self._parameters, self._set_aside = (), None

    def _step_aside(self) -> None:
        if self._set_aside is None:
            self._set_aside = []
            for parameter in self._parameters:
                gradient, parameter.grad = parameter.grad, None
                self._set_aside.append(
                    gradient.clone() if self._must_copy and gradient is not None else gradient
                )
