"""The GPUs that ammeter knows. Importing this does not import torch."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from ammeter.base.errors import UsageError

MIB = 2**20


class Multiprocessor(NamedTuple):
    """The limits of one, which follow from the compute capability."""

    threads: int
    shared_memory: int
    shared_memory_per_block: int  # for a kernel that opts in


# From the table of compute capabilities in the CUDA programming guide; shared memory in KiB.
_MULTIPROCESSORS = {
    capability: Multiprocessor(threads, shared * 1024, per_block * 1024)
    for capability, threads, shared, per_block in (
        ((7, 0), 2048, 96, 96),
        ((7, 5), 1024, 64, 64),
        ((8, 0), 2048, 164, 163),
        ((8, 6), 1536, 100, 99),
        ((8, 9), 1536, 100, 99),
        ((9, 0), 2048, 228, 227),
        ((10, 0), 2048, 228, 227),
        ((12, 0), 1536, 100, 99),
    )
}


@dataclass(frozen=True)
class Gpu:
    name: str  # the card's, then what tells this variant from its usual one
    product: str  # as torch.cuda.get_device_name() gives it
    capability: tuple[int, int]
    multiprocessors: int
    memory_gb: int  # as it is sold
    memory_mib: int  # as torch reports it: the driver and error correction take the rest
    bandwidth_gb_s: float
    # Dense peaks in TFLOPS; float16 with float32 accumulation.
    fp32_tflops: float
    tf32_tflops: float | None
    fp16_tflops: float
    bus_bits: int
    l2_mib: float

    @property
    def card(self) -> str:
        return self.name.partition("-")[0]

    @property
    def formats(self) -> tuple[str, ...]:
        """The input formats of its tensor cores."""
        if self.capability >= (8, 9):
            return ("fp16", "bf16", "tf32", "e4m3", "e5m2")
        return ("fp16", "bf16", "tf32") if self.capability >= (8, 0) else ("fp16",)

    @property
    def multiprocessor(self) -> Multiprocessor:
        return _MULTIPROCESSORS[self.capability]

    @property
    def memory_bytes(self) -> int:
        return self.memory_mib * MIB

    @property
    def context_bytes(self) -> int:
        """Loaded kernels and library handles, as on an H100, and local memory for each thread that can run."""
        return 240 * MIB + 2048 * self.multiprocessors * self.multiprocessor.threads


_V100, _TURING, _A100, _AMPERE, _ADA, _HOPPER = (7, 0), (7, 5), (8, 0), (8, 6), (8, 9), (9, 0)
_RTX = "NVIDIA GeForce RTX"

# Vendor figures, none measured here. The tensor peaks of the t4, rtx2070, a2, a4000, l40s and b200 are the
# least sure, and a laptop's depend on its power limit. The MiB differ by about 1% from driver to driver.
# fmt: off
_TABLE = (
    # name            product                    capability SMs   GB     MiB  GB/s  fp32  tf32   fp16   bus  L2
    ("v100",          "Tesla V100-SXM2-32GB",      _V100,    80,  32,  32505,  897, 15.7, None,   125, 4096, 6),
    ("v100-16gb",     "Tesla V100-SXM2-16GB",      _V100,    80,  16,  16144,  897, 15.7, None,   125, 4096, 6),
    ("v100-pcie",     "Tesla V100-PCIE-32GB",      _V100,    80,  32,  32505,  897,   14, None,   112, 4096, 6),
    ("v100-pcie-16gb", "Tesla V100-PCIE-16GB",     _V100,    80,  16,  16144,  897,   14, None,   112, 4096, 6),
    ("t4",            "Tesla T4",                  _TURING,  40,  16,  15095,  320,  8.1, None,    65,  256, 4),
    ("rtx2070",       f"{_RTX} 2070",              _TURING,  36,   8,   7974,  448,  7.5, None,  29.9,  256, 4),
    ("a100",          "NVIDIA A100-SXM4-80GB",     _A100,   108,  80,  81153, 2039, 19.5,  156,   312, 5120, 40),
    ("a100-40gb",     "NVIDIA A100-SXM4-40GB",     _A100,   108,  40,  40338, 1555, 19.5,  156,   312, 5120, 40),
    ("a100-pcie",     "NVIDIA A100 80GB PCIe",     _A100,   108,  80,  81153, 1935, 19.5,  156,   312, 5120, 40),
    ("a100-pcie-40gb", "NVIDIA A100-PCIE-40GB",    _A100,   108,  40,  40338, 1555, 19.5,  156,   312, 5120, 40),
    ("a2",            "NVIDIA A2",                 _AMPERE,  10,  16,  14960,  200,  4.5,    9,    18,  128, 2),
    ("a10g",          "NVIDIA A10G",               _AMPERE,  80,  24,  22598,  600, 31.5,   35,    70,  384, 6),
    ("a4000",         "NVIDIA RTX A4000",          _AMPERE,  48,  16,  16108,  448, 19.2, 38.4,  76.7,  256, 4),
    ("a4000-laptop",  "NVIDIA RTX A4000 Laptop GPU", _AMPERE, 40,  8,   7974,  384, 17.8, 35.6,  71.3,  256, 4),
    ("a6000",         "NVIDIA RTX A6000",          _AMPERE,  84,  48,  48669,  768, 38.7, 77.4, 154.8,  384, 6),
    ("rtx3060",       f"{_RTX} 3060",              _AMPERE,  28,  12,  12037,  360, 12.7, 12.7,  25.5,  192, 2.25),
    ("rtx3060-8gb",   f"{_RTX} 3060",              _AMPERE,  28,   8,   7974,  240, 12.7, 12.7,  25.5,  128, 1.5),
    ("rtx3060-laptop", f"{_RTX} 3060 Laptop GPU",  _AMPERE,  30,   6,   5938,  336, 13.1, 13.1,  26.2,  192, 3),
    ("rtx3090",       f"{_RTX} 3090",              _AMPERE,  82,  24,  24252,  936, 35.6, 35.6,    71,  384, 6),
    ("l4",            "NVIDIA L4",                 _ADA,     58,  24,  22574,  300, 30.3,   60,   121,  192, 48),
    ("l40s",          "NVIDIA L40S",               _ADA,    142,  48,  45458,  860, 91.6,  183,   362,  384, 96),
    ("rtx4060",       f"{_RTX} 4060",              _ADA,     24,   8,   7932,  272, 15.1, 15.1,  30.2,  128, 24),
    ("rtx4060-laptop", f"{_RTX} 4060 Laptop GPU",  _ADA,     24,   8,   7932,  256, 14.6, 14.6,  29.1,  128, 32),
    ("rtx4090",       f"{_RTX} 4090",              _ADA,    128,  24,  24210, 1008, 82.6, 82.6, 165.2,  384, 72),
    ("rtx4090-laptop", f"{_RTX} 4090 Laptop GPU",  _ADA,     76,  16,  16070,  576, 39.7, 39.7,  79.4,  256, 64),
    ("h100",          "NVIDIA H100 80GB HBM3",     _HOPPER, 132,  80,  81079, 3350,   67, 494.5,  989, 5120, 50),
    ("h100-96gb",     "NVIDIA H100",               _HOPPER, 132,  96,  97280, 2446,   67, 494.5,  989, 6144, 60),
    ("h100-pcie",     "NVIDIA H100 PCIe",          _HOPPER, 114,  80,  81008, 2039, 51.2,  378,   756, 5120, 50),
    ("h100-nvl",      "NVIDIA H100 NVL",           _HOPPER, 132,  94,  95330, 3938,   60, 417.5,  835, 6144, 60),
    ("h200",          "NVIDIA H200",               _HOPPER, 132, 141, 143167, 4800,   67, 494.5,  989, 6144, 60),
    ("h200-nvl",      "NVIDIA H200 NVL",           _HOPPER, 132, 141, 143167, 4800,   60, 417.5,  835, 6144, 60),
    ("gh200",         "NVIDIA GH200 480GB",        _HOPPER, 132,  96,  96768, 4022,   67, 494.5,  989, 6144, 60),
    ("gh200-144gb",   "NVIDIA GH200 144G HBM3e",   _HOPPER, 132, 144, 145920, 4916,   67, 494.5,  989, 6144, 60),
    ("b200",          "NVIDIA B200",               (10, 0), 148, 180, 182631, 8000,   80, 1125,  2250, 7680, 126.5),
    ("rtx5090",       f"{_RTX} 5090",              (12, 0), 170,  32,  32109, 1792, 104.8, 104.8, 209.5, 512, 96),
    ("rtx5090-laptop", f"{_RTX} 5090 Laptop GPU",  (12, 0),  82,  24,  24022,  896, 45.3, 45.3,  90.6,  256, 64),
)
# fmt: on
GPUS = {row[0]: Gpu(*row) for row in _TABLE}
DEFAULT_GPU = "a100"
_FORMS = ("pcie", "nvl", "laptop")
_OTHER_CHIPS = {"ti", "super", "d", "mig"}  # after a card's name, these make it another card


def find_gpu(name: str) -> Gpu:
    """The GPU that a user names: `a100-40gb`, or another spelling of it such as `A100_SXM_40`."""
    card, *words = _words(name) or [""]
    words = [re.sub(r"^(\d+)(gb?)?$", r"\1gb", word) for word in words if not re.fullmatch(r"sxm\d?", word)]
    for gpu in _variants(card, words):
        if set(words) <= {*_FORMS, f"{gpu.memory_gb}gb"}:
            return gpu
    raise UsageError(f"unknown GPU {name!r}; choose one of {', '.join(GPUS)}")


def gpu_named(product: str, memory_bytes: int | None = None) -> Gpu | None:
    """The table's entry for a name as the driver gives it. Its memory tells variants of one name apart."""
    words = _words(product)
    if _OTHER_CHIPS.intersection(words):
        return None
    variants = _variants(next((word for word in words if word in GPUS), ""), words)
    if memory_bytes is not None:
        return min(variants, key=lambda gpu: abs(gpu.memory_bytes - memory_bytes), default=None)
    return max(
        variants, key=lambda gpu: (gpu.product == product, f"{gpu.memory_gb}gb" in words), default=None
    )


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", re.sub(r"rtx[-_ ](?=\d)", "rtx", name.lower()))


def _variants(card: str, words: list[str]) -> list[Gpu]:
    """Every memory size of this card in the form that `words` name, the usual size first."""
    stem = "-".join([card, *(form for form in _FORMS if form in words)])
    return [gpu for name, gpu in GPUS.items() if re.sub(r"-\d+gb$", "", name) == stem]
