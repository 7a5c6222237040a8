"""One step as the causes see it, whether a trace measured it or a forecast estimated it.

Times are microseconds in one step, and counts are averages over the steps seen.
"""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ammeter.base.sites import Site
from ammeter.hardware.gpus import Gpu
from ammeter.profile.products import Product, Shape


class Kind(Enum):
    TENSOR_CORE = "tensor core"
    PLAIN_MATRIX = "matrix kernel known to use no tensor core"
    UNKNOWN_MATRIX = "matrix kernel that is not recognised"
    LAYOUT = "conversion between NCHW and NHWC"
    COMMUNICATION = "communication"
    TRANSFER = "copy between host and device, or between devices"
    OTHER = "other"


class Place(NamedTuple):
    site: Site | None = None
    module: str | None = None


@dataclass(frozen=True)
class Kernel:
    name: str
    kind: Kind
    launches: float
    time_us: float
    wall_us: float  # less what ran beside it
    idle_us: float = 0.0  # the GPU's wait for the host to launch it
    precision: str | None = None
    misaligned: bool = False  # it is the kernel for sizes that are not aligned
    is_copy_or_fill: bool = False  # it keeps the GPU busy, but no count or sum of kernels includes it


@dataclass(frozen=True)
class Operation:
    """Every call of one op with the same shapes from the same place."""

    op: str
    place: Place
    calls: float
    kernels: tuple[Kernel, ...]
    shape: Shape = ()  # of its first argument
    product: Product | None = None
    precision: str | None = None
    backward: bool = False
    cast: bool = False
    optimizer: str | None = None  # the class whose step it belongs to

    @property
    def time_us(self) -> float:
        return sum(kernel.time_us for kernel in self.kernels)

    @property
    def wall_us(self) -> float:
        return sum(kernel.wall_us for kernel in self.kernels)


@dataclass(frozen=True)
class Wait:
    """A place where the host stops: in a loader, in a sync, or at work of its own."""

    what: str
    place: Place
    count: float
    host_us: float
    idle_us: float  # how long the GPU has nothing to do because of it


@dataclass(frozen=True)
class Workload:
    step_us: float
    operations: tuple[Operation, ...] = ()
    loader: Wait | None = None
    loader_workers: bool | None = None
    syncs: tuple[Wait, ...] = ()
    stalls: tuple[Wait, ...] = ()  # long stretches in which the host launches nothing
    launch_idle_us: float = 0.0  # the short gaps between kernels
    gpu: Gpu | None = None
    capability: tuple[int, int] | None = None
    has_steps: bool = True  # if not, the whole trace stands for one step
    estimated: bool = False

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for operation in self.operations for kernel in operation.kernels]

    @property
    def kernel_time_us(self) -> float:
        return sum(kernel.time_us for kernel in self.kernels if not kernel.is_copy_or_fill)

    @property
    def kernel_count(self) -> float:
        return sum(kernel.launches for kernel in self.kernels if not kernel.is_copy_or_fill)

    def wall_us(self, *kinds: Kind) -> float:
        return sum(kernel.wall_us for kernel in self.kernels if kernel.kind in kinds)
