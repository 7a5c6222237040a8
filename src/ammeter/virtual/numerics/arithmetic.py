"""A GPU's matrix products and convolutions: inputs in its format, sums in float32, one last rounding."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import torch

from ammeter.base.torch_private.interception import Operator, kernel_of, name_of
from ammeter.base.torch_private.observing import real_device
from ammeter.hardware.formats import FORMAT_OF_DTYPE, TF32, Format, round_tf32
from ammeter.hardware.gpus import Gpu

_Tensor = torch.Tensor
_AS_IT_IS = nullcontext()
_16_BITS = (torch.float16, torch.bfloat16)
_CPU_FLAGS = [getattr(torch.backends.mkldnn, name) for name in ("matmul", "conv")]


class Product(NamedTuple):
    factors: tuple[int, ...]  # positions of the arguments that are multiplied
    flag: str | None  # which of torch's TF32 flags governs it


_PRODUCTS = {
    "mm": Product((0, 1), "matmul"),
    "bmm": Product((0, 1), "matmul"),
    "addmm": Product((1, 2), "matmul"),
    "baddbmm": Product((1, 2), "matmul"),
    "addbmm": Product((1, 2), "matmul"),
    "_addmm_activation": Product((1, 2), "matmul"),
    # Products with a vector do not run on tensor cores.
    "mv": Product((0, 1), None),
    "addmv": Product((1, 2), None),
    "dot": Product((0, 1), None),
    "convolution": Product((0, 1), "conv"),
    "_convolution": Product((0, 1), "conv"),
    "convolution_backward": Product((0, 1, 2), "conv"),
    "mkldnn_rnn_layer": Product((0, 1, 2), "rnn"),
    "mkldnn_rnn_layer_backward": Product((0, 1, 2), "rnn"),
    "_scaled_dot_product_flash_attention_for_cpu": Product((0, 1, 2), None),
    "_scaled_dot_product_flash_attention_for_cpu_backward": Product((0, 1, 2, 3), None),
    # Their kernels do their own rounding.
    "_cudnn_rnn": Product((0,), None),
    "_cudnn_rnn_backward": Product((0,), None),
    "_scaled_mm": Product((0, 1), None),
}


def product_of(op: Operator) -> Product | None:
    return _PRODUCTS.get(name_of(op).removesuffix("_"))


def _flag_owner(flag: str) -> Any:
    return torch.backends.cuda.matmul if flag == "matmul" else getattr(torch.backends.cudnn, flag)


def asks_for_tf32(flag: str | None) -> bool:
    # Only these getters are safe: the older ones raise once a script has used both kinds of setter.
    return flag is not None and _flag_owner(flag).fp32_precision == "tf32"


def uses_tf32(gpu: Gpu, flag: str | None) -> bool:
    return asks_for_tf32(flag) and "tf32" in gpu.formats and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"


def in_true_float32(flag: str | None, on_cuda: bool) -> AbstractContextManager[None]:
    """The flags that a script sets for its GPU must not lower this machine's own precision as well."""
    if flag is None:
        return _AS_IT_IS
    owner = _flag_owner(flag) if on_cuda else _CPU_FLAGS[flag == "conv"]
    return _AS_IT_IS if owner.fp32_precision in ("ieee", "none") else _in_ieee(owner)


@contextmanager
def _in_ieee(owner: Any) -> Iterator[None]:
    before, owner.fp32_precision = owner.fp32_precision, "ieee"
    try:
        yield
    finally:
        owner.fp32_precision = before


class Arithmetic:
    def __init__(self, gpu: Gpu, exact: bool) -> None:
        self._gpu = gpu
        self._exact: Callable[..., Any] | None = None
        if exact:
            from ammeter.virtual.numerics.exact import exact_products

            self._exact = exact_products(gpu)

    def run(self, op: Operator, product: Product, args: Any, kwargs: dict[str, Any]) -> Any:
        first = args[product.factors[0]]
        dtype, is_of_one_type = first.dtype, True
        for position in product.factors:
            factor = args[position]
            if factor.layout is not torch.strided or factor.is_meta:
                return op(*args, **kwargs)
            is_of_one_type &= factor.dtype is dtype
        if dtype is torch.float32 and is_of_one_type:
            in_tf32 = uses_tf32(self._gpu, product.flag)  # asked first: real CUDA tensors lower the flag
            with in_true_float32(product.flag, real_device(first).type == "cuda"):
                return self._in_tf32(op, product, args, kwargs) if in_tf32 else op(*args, **kwargs)
        # With mixed types, torch's own kernel raises the right error.
        if dtype in _16_BITS and is_of_one_type and _may_be_widened(op, args, dtype):
            with in_true_float32(product.flag, real_device(first).type == "cuda"):
                return self._in_16_bits(op, dtype, args, kwargs)
        if dtype.itemsize == 1 and dtype.is_floating_point:
            result = self._exactly(op, FORMAT_OF_DTYPE.get(dtype), args, kwargs)
            return op(*args, **kwargs) if result is None else result
        return op(*args, **kwargs)

    def _in_tf32(self, op: Operator, product: Product, args: Any, kwargs: dict[str, Any]) -> Any:
        if (result := self._exactly(op, TF32, args, kwargs)) is not None:
            return _deliver(op, result, torch.float32, args, kwargs)
        rounded = list(args)
        for position in product.factors:
            rounded[position] = round_tf32(args[position], self._gpu)
        result = op(*rounded, **kwargs)
        if name_of(op) == "convolution_backward" and result[2] is not None:
            # The bias's gradient is a plain sum, which no tensor core touches.
            return *result[:2], args[0].sum([0, *range(2, args[0].ndim)])
        return result

    def _in_16_bits(self, op: Operator, dtype: torch.dtype, args: Any, kwargs: dict[str, Any]) -> Any:
        """The CPU's own 16-bit kernels are many times slower than this, and some sum in 16 bits."""
        inputs, options = args, kwargs and {name: _widened(v) for name, v in kwargs.items() if name != "out"}
        wanted = options.pop("out_dtype", dtype)
        if type(args[-1]) is torch.dtype:  # mm(a, b, out_dtype)
            *inputs, wanted = args
        result = self._exactly(op, FORMAT_OF_DTYPE[dtype], inputs, options)
        if result is None:
            wide = [_widened(value) if isinstance(value, _Tensor) else value for value in inputs]
            result = _functional(op)(*wide, **options)
        return _deliver(op, result, wanted, args, kwargs)

    def _exactly(self, op: Operator, format: Format | None, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._exact is None or format is None or format.name not in self._gpu.formats:
            return None
        return self._exact(name_of(op).removesuffix("_"), format, args, kwargs)


@cache
def _functional(op: Operator) -> Callable[..., Any]:
    return kernel_of(getattr(torch.ops.aten, name_of(op).removesuffix("_")).default)


def _may_be_widened(op: Operator, args: Any, dtype: torch.dtype) -> bool:
    """Whether an addend or a bias has the factors' type too."""
    name = name_of(op)
    if name.startswith("_scaled_dot_product") or type(args[-1]) is torch.dtype:
        return True  # the saved log-sum-exp is float32, and an addend may have the result's type
    return "rnn" not in name and all(arg.dtype is dtype for arg in args[:3] if isinstance(arg, _Tensor))


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.dtype in _16_BITS else value


def _deliver(op: Operator, result: Any, dtype: torch.dtype, args: Any, kwargs: dict[str, Any]) -> Any:
    """Round a float32 result once, into wherever this form of the operator puts it."""
    name = name_of(op)
    if name == "_scaled_dot_product_flash_attention_for_cpu":
        return result[0].to(dtype), result[1]
    if isinstance(result, tuple):
        return tuple([None if part is None else part.to(dtype=dtype) for part in result])
    if name.endswith("_"):
        return args[0].copy_(result)
    if (out := kwargs.get("out")) is not None:
        return out.resize_(result.shape).copy_(result)
    return result.to(dtype=dtype)
