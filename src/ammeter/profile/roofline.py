"""The least time that a GPU's peak arithmetic and memory bandwidth allow."""

from ammeter.hardware.gpus import Gpu
from ammeter.profile.products import BYTES, Product


def peak_tflops(gpu: Gpu, precision: str) -> float:
    if precision == "fp8" and "e4m3" in gpu.formats:
        return 2 * gpu.fp16_tflops
    if precision == "tf32" and gpu.tf32_tflops:
        return gpu.tf32_tflops
    return gpu.fp16_tflops if precision in gpu.formats else gpu.fp32_tflops


def arithmetic_us(flops: float, precision: str, gpu: Gpu) -> float:
    return flops / (peak_tflops(gpu, precision) * 1e6)


def memory_us(size: float, gpu: Gpu) -> float:
    return size / (gpu.bandwidth_gb_s * 1e3)


def floor_us(product: Product, precision: str, gpu: Gpu) -> float:
    traffic = product.elements * BYTES[precision]
    return max(arithmetic_us(product.flops, precision, gpu), memory_us(traffic, gpu))
