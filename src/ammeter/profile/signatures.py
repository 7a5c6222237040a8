"""Finds the product in an ATen op's arguments, whether a trace recorded them or a live run passed them."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from ammeter.profile.products import Product, Shape, attention, convolution, convolved_shape, matmul


class Argument(NamedTuple):
    shape: Shape = ()
    precision: str | None = None  # of a floating-point tensor
    strides: Shape | None = None
    value: Any = None  # of a number, a flag or a list of them, where known


ResultShapes = Mapping[tuple[Shape, Shape], Shape]  # a convolution's result, by its input and weight

# Each op's first factor; the second follows it.
_MATMULS = {"mm": 0, "bmm": 0, "_scaled_mm": 0, "addmm": 1, "addmm_": 1, "baddbmm": 1, "_addmm_activation": 1}
# Where the input and the result's gradient stand; the weight comes third.
_CONVOLUTION_BACKWARDS = {
    "convolution_backward": (1, 0),
    "cudnn_convolution_backward": (0, 1),
    "cudnn_convolution_transpose_backward": (0, 1),
}


def _is_attention(op: str) -> bool:
    return op.startswith("_scaled_dot_product_") and "math" not in op


def is_product(op: str) -> bool:
    return op in _MATMULS or op == "convolution" or op in _CONVOLUTION_BACKWARDS or _is_attention(op)


def precision_of(op: str, arguments: Sequence[Argument]) -> str | None:
    return next((each.precision for each in arguments[_MATMULS.get(op, 0) :] if each.precision), None)


def result_shapes(op: str, arguments: Sequence[Argument]) -> ResultShapes:
    """Older traces record no strides, but their backward ops show what each convolution returned."""
    if op not in _CONVOLUTION_BACKWARDS or len(arguments) < 3:
        return {}
    source, result = _CONVOLUTION_BACKWARDS[op]
    return {(arguments[source].shape, arguments[2].shape): arguments[result].shape}


def product_of(op: str, arguments: Sequence[Argument], results: ResultShapes) -> Product | None:
    """None for any other op, and for a product whose sizes were not recorded or make no sense."""
    try:
        product = _product(op, arguments, results)
    except (IndexError, KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
    return product if product and 0 < product.flops < 2**80 else None


def _product(op: str, arguments: Sequence[Argument], results: ResultShapes) -> Product | None:
    if op in _MATMULS:
        a, b = arguments[_MATMULS[op] : _MATMULS[op] + 2]
        return matmul(a.shape, b.shape, a.strides, b.strides)
    if _is_attention(op):
        backward = op.endswith("backward")
        query, key = arguments[backward : backward + 2]
        return attention(query.shape, key.shape, backward=backward, causal=_is_causal(arguments))
    if op == "convolution":
        source, weight = arguments[:2]
        settings = [each.value for each in arguments[3:9]]
        if len(settings) < 6 or None in settings:
            return _convolution(source, weight, results[source.shape, weight.shape])
        result = convolved_shape(source.shape, weight.shape, *settings)
        return _convolution(source, weight, result, settings[0], settings[3])
    if op in _CONVOLUTION_BACKWARDS:
        source, gradient = (arguments[index] for index in _CONVOLUTION_BACKWARDS[op])
        stride = transposed = wanted = None
        if op == "convolution_backward":
            stride, transposed, wanted = (arguments[index].value for index in (4, 7, 10))
        passes = sum(wanted[:2]) if wanted else 2
        return _convolution(source, arguments[2], gradient.shape, stride, transposed, passes)
    return None


def _is_causal(arguments: Sequence[Argument]) -> bool:
    """In every fused attention op, `is_causal` is the first flag after the dropout rate."""
    values = [each.value for each in arguments]
    rate = next((at for at, value in enumerate(values) if isinstance(value, float)), len(values))
    return next((value for value in values[rate:] if isinstance(value, bool)), False)


def _is_channels_last(*tensors: Argument) -> bool | None:
    """Either the input or the weight is enough for cuDNN to work in that layout."""
    telling = [
        each.strides[1] == 1
        for each in tensors
        if each.strides and len(each.shape) >= 4 and each.shape[1] > 1 and prod(each.shape[2:]) > 1
    ]
    return any(telling) if telling else None


def _convolution(
    source: Argument,
    filters: Argument,
    result: Shape,
    stride: Sequence[int] | None = None,
    transposed: bool | None = None,
    passes: int = 1,
) -> Product:
    weight, before, after = filters.shape, source.shape[-1], result[-1]
    if transposed is None:
        transposed = source.shape[1] == weight[0] and (result[1] != weight[0] or after >= 2 * before - 1 > 1)
    if stride is None:
        small, large = sorted((before, after))
        stride = [2 if 1 < small <= (large + 1) // 2 and large - small >= weight[-1] else 1]
    return convolution(
        source.shape,
        weight,
        result,
        transposed=transposed,
        strided=max(stride) > 1,
        passes=passes,
        channels_last=_is_channels_last(source, filters),
    )
