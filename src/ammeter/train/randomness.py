"""The state of the global random generators, in types that `weights_only` loading accepts."""

import random
from typing import Any

import numpy as np
import torch


def capture() -> dict[str, Any]:
    """Cheap enough to call for every batch; `storable` does the rest."""
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
    }


def capture_with_gpus() -> dict[str, Any]:
    return {**capture(), "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []}


def storable(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: storable(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def restore(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    for device, gpu_state in enumerate(state.get("cuda", [])[: torch.cuda.device_count()]):
        torch.cuda.set_rng_state(gpu_state, device)
