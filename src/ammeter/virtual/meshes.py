"""Device meshes, DTensor and FSDP2. A CUDA mesh becomes a CPU mesh whose tensors go to the current GPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from ammeter.base.patching import Patches
from ammeter.base.torch_private import gloo_hooks
from ammeter.virtual.places import CURRENT_GPU, thread, token, token_place
from ammeter.virtual.transfers import move


def install(patches: Patches) -> None:
    patches.wrap(DeviceMesh, "__init__", _start_mesh)
    gloo_hooks.default_fsdp_mesh_on(patches, "cuda")
    gloo_hooks.route_fsdp(patches, _device_of_mesh, _move)


def _start_mesh(
    original: Callable[..., None], self: DeviceMesh, device_type: str, *args: Any, **kwargs: Any
) -> None:
    original(self, CURRENT_GPU if device_type == "cuda" else device_type, *args, **kwargs)


def _device_of_mesh(mesh: DeviceMesh) -> torch.device | None:
    return token(thread.current_device) if mesh.device_type is CURRENT_GPU else None


def _move(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    place = token_place(device)
    return tensor if place is None or tensor.is_meta else move(tensor, place)
