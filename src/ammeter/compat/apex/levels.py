"""What the levels O0 to O3 mean, and which overrides they allow."""

from dataclasses import dataclass, replace
from typing import Any

import torch


@dataclass(frozen=True)
class Level:
    cast_model_type: torch.dtype | None
    patch_torch_functions: bool
    keep_batchnorm_fp32: bool
    master_weights: bool
    loss_scale: str | float


_LEVELS = {
    "O0": Level(torch.float32, False, False, False, 1.0),
    "O1": Level(None, True, False, False, "dynamic"),
    "O2": Level(torch.float16, False, True, True, "dynamic"),
    "O3": Level(torch.float16, False, False, False, 1.0),
}


def choose_level(name: str, **overrides: Any) -> Level:
    """An override of None is no override. Strings count too, as scripts pass them on from argparse."""
    if name not in _LEVELS:
        raise RuntimeError(f'opt_level must be "O0", "O1", "O2" or "O3", with the letter O, not {name!r}')
    given = {key: value for key, value in overrides.items() if value is not None}
    for key in given.keys() & {"patch_torch_functions", "keep_batchnorm_fp32", "master_weights"}:
        if given[key] not in (True, False, "True", "False"):
            raise RuntimeError(f"{key} must be True, False or None, not {given[key]!r}")
        given[key] = given[key] in (True, "True")
    if given.get("loss_scale", "dynamic") != "dynamic":
        try:
            given["loss_scale"] = float(given["loss_scale"])
        except ValueError:
            raise RuntimeError(
                f'loss_scale must be "dynamic" or a number, not {given["loss_scale"]!r}'
            ) from None
    level = replace(_LEVELS[name], **given)
    if level.cast_model_type not in (None, False, torch.float16, torch.bfloat16, torch.float32):
        raise RuntimeError(f"cast_model_type must be a floating-point type, not {level.cast_model_type!r}")
    if name != "O1" and level.patch_torch_functions:
        raise RuntimeError(f'patch_torch_functions=True belongs to opt_level="O1", not "{name}"')
    if name == "O1":
        for key in ("cast_model_type", "keep_batchnorm_fp32", "master_weights"):
            if given.get(key) not in (None, False, torch.float32):
                raise RuntimeError(
                    f'O1 keeps the weights in float32, so {key}={given[key]} needs opt_level="O2"'
                )
    return level
