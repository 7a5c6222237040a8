"""The operations that the virtual GPU calls, from below autograd. They import numba on first use."""

from ammeter.hardware.exact_convolution import exact_convolution, exact_convolution_backward
from ammeter.hardware.exact_matmul import exact_matmul, require_exact

__all__ = ["exact_convolution", "exact_convolution_backward", "exact_matmul", "require_exact"]
