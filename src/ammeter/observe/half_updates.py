"""Measures what an optimizer step did to weights that are kept in 16 bits."""

from dataclasses import dataclass
from typing import Any

import torch

from ammeter.base.torch_private.observing import local_shard
from ammeter.observe.events import HalfUpdate
from ammeter.observe.values import HALF_TYPES, dtype_name, is_finite, is_measurable

_SAMPLE = 1 << 14  # values of each tensor


def _sample(tensor: torch.Tensor, stride: int) -> torch.Tensor:
    return tensor.detach().reshape(-1)[::stride]


@dataclass(frozen=True)
class WeightsBefore:
    weights: list[
        tuple[torch.Tensor, int, torch.Tensor, torch.Tensor]
    ]  # weight, stride, values, has gradient
    vanished_epsilon: float | None

    @classmethod
    def of(cls, optimizer: Any) -> "WeightsBefore | None":
        weights, vanished = [], None
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.dtype not in HALF_TYPES or parameter.grad is None or not group.get("lr", 1):
                    continue
                weight, gradient = local_shard(parameter), local_shard(parameter.grad)
                if not (is_measurable(weight) and is_measurable(gradient) and is_finite(gradient.detach())):
                    continue
                stride = max(1, weight.numel() // _SAMPLE) | 1
                values = _sample(weight, stride).clone()
                weights.append((weight, stride, values, (_sample(gradient, stride) != 0) & values.isfinite()))
                epsilon = group.get("eps")
                if isinstance(epsilon, float) and epsilon and torch.tensor(epsilon, dtype=weight.dtype) == 0:
                    vanished = epsilon
        return cls(weights, vanished) if weights else None

    def compare(self) -> HalfUpdate:
        count = unchanged = non_finite = 0
        for weight, stride, before, has_gradient in self.weights:
            after = _sample(weight, stride)
            count += stride * int(has_gradient.sum())
            unchanged += stride * int((has_gradient & (after == before)).sum())
            non_finite += stride * int((before.isfinite() & ~after.isfinite()).sum())
        return HalfUpdate(
            dtype_name(self.weights[0][0].dtype), count, unchanged, non_finite, self.vanished_epsilon
        )
