"""`tensor_core_mm`: one matrix product, bit for bit as a GPU's tensor-core instruction computes it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ammeter.base.errors import UsageError
from ammeter.hardware.exact_matmul import exact_matmul
from ammeter.hardware.formats import find_format
from ammeter.hardware.gpus import find_gpu


def tensor_core_mm(
    a: torch.Tensor,
    b: torch.Tensor,
    c: torch.Tensor | None = None,
    *,
    gpu: str,
    format: str,
    accumulator: str = "fp32",
) -> torch.Tensor:
    """`c + a @ b` for [M, K], [K, N] and [M, N] matrices, as float32.

    `a` and `b` are first rounded to `format`: "fp16", "bf16", "tf32", "e4m3" or "e5m2". `c` is rounded to
    `accumulator`, "fp32" or "fp16", and is zero if left out. Gradients use the same tensor core.
    """
    for name, matrix in {"a": a, "b": b, **({} if c is None else {"c": c})}.items():
        if not isinstance(matrix, torch.Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, not {type(matrix).__name__}")
        if matrix.ndim != 2 or not matrix.is_floating_point():
            raise UsageError(
                f"{name} must be a floating-point matrix, not {matrix.dtype} {list(matrix.shape)}"
            )
    if a.shape[1] != b.shape[0]:
        raise UsageError(f"a is {list(a.shape)} and b is {list(b.shape)}: the inner sizes differ")
    if c is not None and c.shape != (len(a), b.shape[1]):
        raise UsageError(f"c is {list(c.shape)}, but a @ b is {[len(a), b.shape[1]]}")
    multiply = partial(
        exact_matmul, gpu=find_gpu(gpu), format=find_format(format), accumulator=find_format(accumulator)
    )
    return _product(a, b, c, multiply)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        a: torch.Tensor,
        b: torch.Tensor,
        c: torch.Tensor | None,
        multiply: Callable[..., torch.Tensor],
    ) -> torch.Tensor:
        ctx.multiply = multiply
        ctx.save_for_backward(a, b)
        return multiply(a, b, c)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        a, b = ctx.saved_tensors
        for_a, for_b, for_c, _ = ctx.needs_input_grad
        return (
            _product(grad, b.T, None, ctx.multiply) if for_a else None,
            _product(a.T, grad, None, ctx.multiply) if for_b else None,
            grad if for_c else None,
            None,
        )


_product: Callable[..., torch.Tensor] = _Product.apply
