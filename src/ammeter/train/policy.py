"""What each precision name means on a device, and which ones the device cannot run."""

from collections.abc import Collection
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, Literal

import torch

from ammeter.base.errors import UsageError
from ammeter.base.torch_private.training import operators_are_intercepted
from ammeter.train.float32 import NOTHING, without_autocast

Precision = Literal["auto", "fp32", "tf32", "fp16", "bf16"]

_HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_NAMES = ("auto", "fp32", "tf32", *_HALF_TYPES)
_AMPERE = (8, 0)


@dataclass(frozen=True)
class Policy:
    name: str
    device: torch.device

    def autocast(self) -> AbstractContextManager[Any]:
        if self.name in _HALF_TYPES:
            return torch.autocast(self.device.type, dtype=_HALF_TYPES[self.name])
        return without_autocast()

    def arithmetic(self) -> AbstractContextManager[Any]:
        """The global TF32 flags, which autocast does not cover and the backward pass reads too."""
        if self.name in _HALF_TYPES or (self.device.type == "cpu" and not operators_are_intercepted()):
            return NOTHING
        return _set_tf32(self.name == "tf32")


def choose_policy(name: str, device: torch.device, weight_types: Collection[torch.dtype]) -> Policy:
    if name not in _NAMES:
        raise UsageError(f"precision must be one of {', '.join(map(repr, _NAMES))}, not {name!r}")
    if device.type not in ("cuda", "cpu"):
        raise UsageError(f"Stepper runs on CUDA and on the CPU, but the parameters are on {device}")
    cast_to = [half for half, dtype in _HALF_TYPES.items() if dtype in weight_types]
    on_gpu = device.type == "cuda"
    before_ampere = on_gpu and torch.cuda.get_device_capability(device) < _AMPERE
    if name == "auto":
        name = cast_to[0] if cast_to else "fp32" if not on_gpu else "fp16" if before_ampere else "bf16"
    for half in cast_to:
        if half != name:
            raise UsageError(
                f"precision={name!r} cannot train {_HALF_TYPES[half]} parameters; "
                f"call model.float() or pass precision={half!r}"
            )
    if before_ampere and name in ("tf32", "bf16"):
        raise UsageError(
            f"precision={name!r} needs an Ampere or newer GPU, not a {torch.cuda.get_device_name(device)}; "
            "use 'fp16' or 'auto'"
        )
    return Policy(name, device)


def _set_tf32(allowed: bool) -> ExitStack:
    restore = ExitStack()
    matmul: Any = torch.backends.cuda.matmul
    cudnn: Any = torch.backends.cudnn
    for old_flag, new_flags in ((matmul, (matmul,)), (cudnn, (cudnn.conv, cudnn.rnn))):
        before = [flag.fp32_precision for flag in new_flags]
        if all((value == "tf32") == allowed for value in before):
            continue
        for flag, value in zip(new_flags, before, strict=True):
            restore.callback(setattr, flag, "fp32_precision", value)
        # torch has two sets of flags, and reading the old set raises once they disagree. Stay with the set
        # that the script uses, so that libraries which read the old one keep working.
        try:
            was_allowed = old_flag.allow_tf32
            if old_flag is matmul and torch.get_float32_matmul_precision() == "medium":
                restore.callback(torch.set_float32_matmul_precision, "medium")
        except RuntimeError:
            pass
        else:
            restore.callback(setattr, old_flag, "allow_tf32", was_allowed)
            old_flag.allow_tf32 = allowed
        for flag in new_flags:
            flag.fp32_precision = "tf32" if allowed else "ieee"
    return restore
