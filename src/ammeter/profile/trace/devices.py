"""What a trace's header says about its GPU and its rank."""

import re
from typing import Any, NamedTuple

from ammeter.hardware.gpus import GPUS, Gpu


class Device(NamedTuple):
    name: str | None = None
    capability: tuple[int, int] | None = None
    gpu: Gpu | None = None


def gpu_named(product: str) -> Gpu | None:
    """The table's entry for a name such as `NVIDIA A100-PG509-200`. Laptop parts are other chips."""
    words = re.split(r"[^a-z0-9]+", re.sub(r"rtx (?=\d)", "rtx", product.lower()))
    if "laptop" in words:
        return None
    return next((GPUS[word] for word in words if word in GPUS), None)


def device_of(header: dict[str, Any]) -> Device:
    devices = header.get("deviceProperties")
    if not (isinstance(devices, list) and devices and isinstance(devices[0], dict)):
        return Device()
    name, major, minor = (devices[0].get(key) for key in ("name", "computeMajor", "computeMinor"))
    device = Device(name, None, gpu_named(name)) if isinstance(name, str) else Device()
    if isinstance(major, int) and isinstance(minor, int):
        return device._replace(capability=(major, minor))
    return device._replace(capability=device.gpu.capability if device.gpu else None)


def rank_of(header: dict[str, Any]) -> tuple[int | None, int | None]:
    """The rank and the world size."""
    info = header.get("distributedInfo")
    rank, size = (info.get("rank"), info.get("world_size")) if isinstance(info, dict) else (None, None)
    return rank if isinstance(rank, int) else None, size if isinstance(size, int) else None
