"""Refuses a stepper's impossible settings at construction."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from ammeter.base.errors import UsageError
from ammeter.train.masters import parameters_of


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def require_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise UsageError(f"{name} must be a whole number, 1 or more, not {value!r}")


def require_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise UsageError(f"{name} must be a finite number above 0, not {value!r}")


def check_optimizers(optimizers: Sequence[object]) -> list[Optimizer]:
    checked = []
    for optimizer in optimizers or [None]:
        if not isinstance(optimizer, Optimizer):
            raise UsageError(f"Stepper needs a torch optimizer, not {type(optimizer).__name__}")
        if isinstance(optimizer, torch.optim.LBFGS):
            raise UsageError("Stepper cannot drive LBFGS, which runs the model itself through a closure")
        checked.append(optimizer)
    parameters = parameters_of(checked)
    if not parameters:
        raise UsageError("the optimizer holds no parameters")
    if len(set(map(id, parameters))) < len(parameters):
        raise UsageError("a parameter is listed twice in the optimizers, so it would be updated twice")
    return checked


def check_schedulers(schedulers: Sequence[Any], optimizers: Sequence[Optimizer]) -> Sequence[Any]:
    for scheduler in schedulers:
        name = type(scheduler).__name__
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise UsageError(f"{name} follows a metric, not the updates: step it yourself after evaluating")
        if isinstance(scheduler, Optimizer) or not (
            hasattr(scheduler, "step") and hasattr(scheduler, "state_dict")
        ):
            raise UsageError(f"scheduler must be a learning-rate scheduler, not {name}")
        if hasattr(scheduler, "step_update"):
            raise UsageError(f"{name} counts epochs and updates itself: step it yourself")
        if getattr(scheduler, "optimizer", optimizers[0]) not in optimizers:
            raise UsageError(f"this {name} was built for another optimizer")
    return schedulers
