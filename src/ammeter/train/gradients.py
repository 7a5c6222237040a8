"""Multi-tensor arithmetic on a set of gradients. Nothing here waits for the device."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ammeter.base.torch_private import training as kernels
from ammeter.train.sharding import is_sharded, local_part, whole


class Gradients:
    """The gradients that `parameters` hold now: dense, sparse, complex or sharded, on any devices."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        # One kernel takes tensors of one device and type.
        self._groups: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
        self._plain: list[Tensor] = []
        self._sharded: dict[object, list[Tensor]] = {}
        for parameter in parameters:
            gradient = parameter.grad
            if gradient is None:
                continue
            if type(gradient) is not Tensor and is_sharded(gradient):
                self._sharded.setdefault(gradient.device_mesh, []).append(gradient)
                gradient = local_part(gradient)
            else:
                if gradient.is_sparse:
                    parameter.grad = gradient.coalesce()  # repeated indices would falsify the norm
                    gradient = kernels.sparse_values(parameter.grad)
                elif gradient.dtype.is_complex:
                    gradient = torch.view_as_real(gradient)
                self._plain.append(gradient)
            self._groups.setdefault((gradient.device, gradient.dtype), []).append(gradient)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def multiply(self, factor: Tensor | float) -> None:
        for (device, dtype), group in self._groups.items():
            if isinstance(factor, Tensor):
                kernels.multiply_all(group, factor.to(device, torch.promote_types(dtype, torch.float32)))
            else:
                kernels.multiply_all(group, factor)

    def unscale(self, inverse_scale: Tensor) -> Tensor:
        """Returns 1.0 if any of this rank's gradients was infinite or NaN, and 0.0 if not."""
        overflow = torch.zeros_like(inverse_scale)
        for (device, _), group in self._groups.items():
            found = overflow.to(device)
            kernels.unscale_and_check(group, found, inverse_scale.to(device))
            if found is not overflow:
                overflow.copy_(found)
        return overflow

    def norm(self, device: torch.device) -> "Norm":
        if self._sharded:
            parts = [whole(Norm(kernels.norms(group)).total()) for group in self._sharded.values()]
            parts += kernels.norms(self._plain) if self._plain else []
            return Norm([part.to(device) for part in parts])
        parts = []
        for (where, _), group in self._groups.items():
            norms = kernels.norms(group)
            parts += norms if where == device else [norm.to(device) for norm in norms]
        return Norm(parts or [torch.zeros((), device=device)])

    def clip(self, norm: "Norm", limit: float) -> None:
        self.multiply((limit / (norm.total() + 1e-6)).clamp_(max=1.0))


class Norm:
    """The 2-norm of a whole gradient, with the bits that `clip_grad_norm_` gives. Totalled on demand."""

    def __init__(self, parts: Sequence[Tensor]) -> None:
        self._parts = parts
        self._total: Tensor | None = None

    def total(self) -> Tensor:
        if self._total is None:
            self._total = torch.linalg.vector_norm(torch.stack(tuple(self._parts)))
        return self._total

    def not_finite(self) -> Tensor:
        """1.0 or 0.0, as the overflow kernels write it."""
        return (self.total() - self.total()).nan_to_num_(1.0).float()

    def is_finite_on_cpu(self) -> bool:
        parts: list[Any] = [part.tolist() for part in self._parts]
        return math.isfinite(sum(parts))


def clear(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        parameter.grad = None
