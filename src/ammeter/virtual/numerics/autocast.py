"""CUDA's autocast, for tensors on the virtual GPU.

`torch.autocast("cuda")` sets its usual flags, and the dispatcher is told to visit the `AutocastCUDA` kernels
although no tensor is a CUDA one. Those kernels are replaced by these, which go by a tensor's place.
"""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import torch

from ammeter.base.patching import Patches
from ammeter.base.torch_private import interception
from ammeter.base.torch_private.interception import no_function_modes, operator_named, without_cuda_autocast
from ammeter.virtual.device.places import HOST, place_among, raw_place, tensors_in
from ammeter.virtual.numerics import autocast_policy as policy
from ammeter.virtual.numerics import recurrence

_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)
_Caster = Callable[[Any, Any, Any], Any]


class _WeightCache(threading.local):
    def __init__(self) -> None:
        # By the weight's id; the weight is held too, so that the id stays its own.
        self.casts: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}


_cache = _WeightCache()


def install(patches: Patches) -> None:
    _cached_casts_keep_gradients()
    casters: dict[str, _Caster] = {
        **dict.fromkeys(policy.LOW_PRECISION, _in_low_precision),
        **dict.fromkeys(policy.FLOAT32, partial(_cast_and_call, torch.float32)),
        **dict.fromkeys(policy.FLOAT32_RESULT, _with_float32_result),
        **dict.fromkeys(policy.WIDEST, _in_widest),
        **{name: partial(_through_overload, *how) for name, how in policy.FLOAT32_OVERLOAD.items()},
        **{name: partial(_refuse, message) for name, message in policy.REFUSED.items()},
    }
    # Releases differ in which of them they cast.
    casters = {name: casters[name] for name in _cast_by_this_torch() if name in casters}
    casters |= dict.fromkeys(recurrence.LAYERS, _recurrent)
    kernels = {name: _kernel(operator_named(name), caster) for name, caster in casters.items()}
    interception.replace_kernels(patches, "AutocastCUDA", kernels)
    patches.wrap(torch, "clear_autocast_cache", _clear_cache)
    patches.callback(lambda: _cache.casts.clear())


_cast_by_this_torch = cache(interception.cuda_autocast_operators)


@cache
def _cached_casts_keep_gradients() -> bool:
    """Older releases cache a cast made under `no_grad` without its graph. The CPU's cache is the same one."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", cache_enabled=True):
        weight = torch.ones(1, 1, device="cpu", requires_grad=True)
        with torch.no_grad():
            torch.mm(weight, weight)
        return torch.mm(weight, weight).requires_grad


def _clear_cache(original: Callable[[], None]) -> None:
    _cache.casts.clear()
    original()


def _kernel(op: Any, caster: _Caster) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with no_function_modes(), without_cuda_autocast():
            for tensor in tensors_in(args):
                if raw_place(tensor) >= 0:
                    return caster(op, args, kwargs)
            return op(*args, **kwargs)

    return kernel


def _is_eligible(tensor: torch.Tensor) -> bool:
    return tensor.dtype in _CASTABLE and raw_place(tensor) != HOST


def _cast(dtype: torch.dtype, value: Any, cached: bool = True) -> Any:
    if type(value) is list and value and type(value[0]) is not int:
        return [_cast(dtype, item, cached) for item in value]
    if not isinstance(value, torch.Tensor) or value.dtype is dtype or not _is_eligible(value):
        return value
    if not (cached and value.requires_grad and _is_cacheable(value, dtype)):
        return value.to(dtype=dtype)
    entry = _cache.casts.get(id(value))
    if entry is None:
        is_as_it_is = torch.is_grad_enabled() or not _cached_casts_keep_gradients()
        with nullcontext() if is_as_it_is else torch.enable_grad():
            entry = _cache.casts[id(value)] = (value, value.to(dtype=dtype))
    return entry[1]


def _is_cacheable(weight: torch.Tensor, dtype: torch.dtype) -> bool:
    return (
        weight.dtype == torch.float32
        and weight.is_leaf
        and not interception.is_view(weight)
        and dtype == torch.get_autocast_dtype("cuda")
        and torch.is_autocast_cache_enabled()
        and not torch.is_inference_mode_enabled()
    )


def _cast_and_call(dtype: torch.dtype, op: Any, args: Any, kwargs: Any) -> Any:
    options = kwargs and {name: _cast(dtype, value) for name, value in kwargs.items()}
    return interception.kernel_of(op)(*[_cast(dtype, arg) for arg in args], **options)


def _in_low_precision(op: Any, args: Any, kwargs: Any) -> Any:
    return _cast_and_call(torch.get_autocast_dtype("cuda"), op, args, kwargs)


def _recurrent(op: Any, args: Any, kwargs: Any) -> Any:
    """For cuDNN, torch casts to float16 even under bfloat16 autocast, and copies the weights on each call."""
    dtype = torch.float16 if recurrence.goes_to_cudnn(args[0]) else torch.get_autocast_dtype("cuda")
    return op(*[_cast(dtype, arg, cached=False) for arg in args], **kwargs)


def _with_float32_result(op: Any, args: Any, kwargs: Any) -> Any:
    position = interception.argument_names(op).index("dtype")
    given = args[position] if len(args) > position else kwargs.get("dtype")
    if given is None and _is_eligible(args[0]):
        return op(*args[:position], **{**kwargs, "dtype": torch.float32})
    return op(*args, **kwargs)


def _through_overload(name: str, defaults: tuple[Any, ...], op: Any, args: Any, kwargs: Any) -> Any:
    if not _is_eligible(args[0]):
        return op(*args, **kwargs)
    return operator_named(name)(*args, *defaults[len(args) :], dtype=torch.float32)


def _in_widest(op: Any, args: Any, kwargs: Any) -> Any:
    widest = torch.get_autocast_dtype("cuda")
    for tensor in filter(_is_eligible, tensors_in(args)):
        if torch.float32 in (widest, tensor.dtype):
            widest = torch.float32
        elif tensor.dtype != widest:
            raise RuntimeError("Unexpected floating ScalarType in at::autocast::prioritize")
    return _cast_and_call(widest, op, args, kwargs)


def _refuse(message: str, op: Any, args: Any, kwargs: Any) -> Any:
    raise RuntimeError(message)


def call_extension(op: Any, args: Any, kwargs: Any) -> Any:
    """Other libraries' operators, such as torchvision's, bring a CPU twin of their CUDA autocast kernel."""
    overload = getattr(op, "default", op)
    if (
        getattr(overload, "namespace", "aten") == "aten"
        or not interception.has_kernel(overload, "AutocastCUDA")
        or place_among(args, kwargs) < 0
    ):
        return op(*args, **kwargs)
    with torch.autocast("cpu", torch.get_autocast_dtype("cuda")), without_cuda_autocast():
        return op(*args, **kwargs)
