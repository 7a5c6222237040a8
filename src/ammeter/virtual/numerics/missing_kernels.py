"""Operators that CUDA has in 16 bits and the CPU lacks, or gets wrong: computed in float32, rounded once."""

import re
import warnings
from typing import Any

import torch

from ammeter.base.torch_private.interception import Operator, name_of, tree_map_only
from ammeter.virtual.device.places import tensors_in

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
_MISSING = re.compile(r"not implemented for '(Half|BFloat16|ComplexHalf)'")
# CUDA's kernels work in float32. The CPU's keep sums in 16 bits, and its sampler reads out of bounds.
WIDER_ON_CUDA = frozenset(
    """embedding_dense_backward _embedding_bag_backward prod _log_softmax _log_softmax_backward_data
    nll_loss_forward grid_sampler_2d grid_sampler_2d_backward native_layer_norm native_layer_norm_backward
    native_batch_norm native_batch_norm_backward""".split()
)
# A norm's mean and inverse deviation stay in float32: where they are among its backward pass's arguments.
_STATISTICS = {"native_layer_norm_backward": (3, 4), "native_batch_norm_backward": (5, 6)}
_RUNNING_STATISTICS = [(3, "running_mean"), (4, "running_var")]  # written, though the schema does not say so


def is_all_narrow(name: str, args: Any) -> bool:
    """With mixed types, torch's own kernel raises the right error."""
    others = (arg for position, arg in enumerate(args) if position not in _STATISTICS.get(name, ()))
    types = {tensor.dtype for tensor in tensors_in(others) if tensor.is_floating_point()}
    return len(types) == 1 and types <= _WIDER.keys()


def is_missing_16_bit_kernel(error: RuntimeError) -> bool:
    return _MISSING.search(str(error)) is not None


def run_widened(op: Operator, written: list[tuple[int, str]], args: Any, kwargs: dict[str, Any]) -> Any:
    narrow = [t.dtype for t in tensors_in((*args, *kwargs.values())) if t.dtype in _WIDER]
    asked = kwargs.get("dtype")
    real = torch.bfloat16 if torch.bfloat16 in (*narrow, asked) else torch.float16
    narrower = {torch.float32: real}
    if real == torch.float16:
        narrower[torch.complex64] = torch.complex32
    if asked is not None and asked not in _WIDER:
        narrower = {}

    def converted(types: dict[torch.dtype, torch.dtype], values: Any) -> Any:
        return tree_map_only(torch.Tensor, lambda t: t.to(types.get(t.dtype, t.dtype)), values)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "ComplexHalf support is experimental")
        wide_args, wide_kwargs = converted(_WIDER, (args, kwargs))
        wide_args = [_WIDER.get(each, each) if isinstance(each, torch.dtype) else each for each in wide_args]
        if asked in _WIDER:
            wide_kwargs["dtype"] = _WIDER[asked]
        result = op(*wide_args, **wide_kwargs)
        originals = {}
        if f"{name_of(op)}_backward" in _STATISTICS:
            originals = {id(statistic): statistic for statistic in result[1:]}
            written = _RUNNING_STATISTICS if name_of(op) == "native_batch_norm" else written
        for position, name in written:
            given, wide = (
                (args[position], wide_args[position])
                if position < len(args)
                else (kwargs.get(name), wide_kwargs.get(name))
            )
            for tensor, computed in zip(tensors_in([given]), tensors_in([wide]), strict=True):
                originals[id(computed)] = tensor.resize_(computed.shape).copy_(computed)
        return tree_map_only(
            torch.Tensor, lambda t: originals[id(t)] if id(t) in originals else converted(narrower, t), result
        )
