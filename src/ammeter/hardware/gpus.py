"""The GPUs that ammeter knows. Importing this does not import torch."""

from dataclasses import dataclass

from ammeter.base.errors import UsageError


@dataclass(frozen=True)
class Gpu:
    name: str
    product: str  # as torch.cuda.get_device_name() gives it
    capability: tuple[int, int]
    multiprocessors: int
    memory_gb: int
    bandwidth_gb_s: float
    # Dense peaks in TFLOPS; float16 with float32 accumulation.
    fp32_tflops: float
    tf32_tflops: float | None
    fp16_tflops: float

    @property
    def formats(self) -> tuple[str, ...]:
        """The input formats of its tensor cores."""
        if self.capability >= (8, 9):
            return ("fp16", "bf16", "tf32", "e4m3", "e5m2")
        return ("fp16", "bf16", "tf32") if self.capability >= (8, 0) else ("fp16",)


# Vendor figures, none measured here. The tensor peaks of the t4, rtx2070, a2, a4000, l40s and b200 are the
# least sure.
GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("v100", "Tesla V100-SXM2-32GB", (7, 0), 80, 32, 897, 15.7, None, 125),
        Gpu("t4", "Tesla T4", (7, 5), 40, 16, 320, 8.1, None, 65),
        Gpu("rtx2070", "NVIDIA GeForce RTX 2070", (7, 5), 36, 8, 448, 7.5, None, 29.9),
        Gpu("a2", "NVIDIA A2", (8, 6), 10, 16, 200, 4.5, 9, 18),
        Gpu("a100", "NVIDIA A100-SXM4-80GB", (8, 0), 108, 80, 2039, 19.5, 156, 312),
        Gpu("a4000", "NVIDIA RTX A4000", (8, 6), 48, 16, 448, 19.2, 38.4, 76.7),
        Gpu("rtx3090", "NVIDIA GeForce RTX 3090", (8, 6), 82, 24, 936, 35.6, 35.6, 71),
        Gpu("rtx4090", "NVIDIA GeForce RTX 4090", (8, 9), 128, 24, 1008, 82.6, 82.6, 165.2),
        Gpu("l40s", "NVIDIA L40S", (8, 9), 142, 48, 860, 91.6, 183, 362),
        Gpu("h100", "NVIDIA H100 80GB HBM3", (9, 0), 132, 80, 3350, 67, 494.5, 989),
        Gpu("h200", "NVIDIA H200", (9, 0), 132, 141, 4800, 67, 494.5, 989),
        Gpu("b200", "NVIDIA B200", (10, 0), 148, 180, 8000, 80, 1125, 2250),
    )
}
DEFAULT_GPU = "a100"


def find_gpu(name: str) -> Gpu:
    try:
        return GPUS[name.lower()]
    except KeyError:
        raise UsageError(f"unknown GPU {name!r}; choose one of {', '.join(GPUS)}") from None
