"""The library that people train with. Import its names from `ammeter`."""

from ammeter.train.float32 import in_fp32, keep_fp32

__all__ = ["in_fp32", "keep_fp32"]
