"""The function mode: it sees each call of torch's Python API before a device named in it is reached for."""

from collections.abc import Callable
from types import MethodWrapperType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ammeter.base.torch_private import cuda_hooks
from ammeter.base.torch_private.interception import OPERATOR_TYPES, no_dispatch_modes, no_function_modes
from ammeter.virtual.device import refusals
from ammeter.virtual.device.machine import Machine
from ammeter.virtual.device.places import (
    HOST,
    UNSURE,
    cuda_device,
    mark,
    place_among,
    raw_place,
    thread,
    token,
    token_place,
)
from ammeter.virtual.device.transfers import Transfers, is_pinned
from ammeter.virtual.numerics import half_fft
from ammeter.virtual.numerics.autocast import call_extension

Handler = Callable[[Any, Any, dict[str, Any]], Any]


class CallMode(TorchFunctionMode):
    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.transfers = transfers = Transfers(machine)
        tensor = torch.Tensor
        self._handlers: dict[Any, Handler] = {
            tensor.to: transfers.to,
            tensor.cuda: transfers.cuda,
            tensor.cpu: transfers.cpu,
            tensor.type: transfers.type,
            tensor.type_as: transfers.type_as,
            tensor.pin_memory: transfers.pin_memory,
            tensor.is_pinned: lambda func, args, kwargs: is_pinned(args[0]),
            tensor.numpy: refusals.to_numpy,
            tensor.__array__: refusals.to_numpy,
            torch.device: _device,
            cuda_hooks.set_data: _set_data,
            cuda_hooks.parse_to: transfers.parse_to,
            cuda_hooks.pack_padded_sequence: _pack_sequence,
            cuda_hooks.pad_packed_sequence: _lengths_on_host,
            **dict.fromkeys(half_fft.TRANSFORMS, half_fft.transform),
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (
            type(func) is MethodWrapperType and func.__name__ == "__get__"
        ):  # most calls only read an attribute
            return func(*args)
        kwargs = kwargs or {}
        if isinstance(func, OPERATOR_TYPES):
            return self._operator(func, args, kwargs)
        outer, thread.call = thread.call, (func, args, kwargs, None)
        try:
            if torch.is_autocast_enabled("cpu") and place_among(args, kwargs) >= 0:
                return self._outside_cpu_autocast(func, args, kwargs)
            if handler := self._handlers.get(func):
                return handler(func, args, kwargs)
            if kwargs and ("device" in kwargs or "pin_memory" in kwargs):
                return self.transfers.create(func, args, kwargs)
            return func(*args, **kwargs)
        finally:
            thread.call = outer

    def _outside_cpu_autocast(self, func: Any, args: Any, kwargs: Any) -> Any:
        torch.set_autocast_enabled("cpu", False)
        try:
            return self.__torch_function__(func, (), args, kwargs)
        finally:
            torch.set_autocast_enabled("cpu", True)

    def _operator(self, op: Any, args: Any, kwargs: Any) -> Any:
        """`torch.ops.*`. Most come from dispatch modes, which relay a call that is already under way."""
        if getattr(kwargs.get("device"), "type", None) == "cuda":
            return self.transfers.create(op, args, kwargs)
        if torch.is_autocast_enabled("cuda"):
            return call_extension(op, args, kwargs)
        return op(*args, **kwargs)


def _device(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A bare index means the accelerator's device, and a copy of a token must still be that token."""
    if len(args) == 1 and not kwargs and type(args[0]) is int and args[0] >= 0:
        return cuda_device(args[0])
    if args and (place := token_place(args[0])) is not None:
        return token(args[1] if len(args) > 1 and place >= 0 else place)
    return func(*args, **kwargs)


def _set_data(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Autograd gives a weight a new gradient accumulator when its device changes, as when its type does."""
    weight, data = args
    with no_function_modes(), no_dispatch_modes():
        places = {raw_place(weight), raw_place(data)} if isinstance(data, torch.Tensor) else set()
        is_plain = type(weight) is torch.nn.Parameter and weight.layout is torch.strided
        if is_plain and weight.requires_grad and len(places - {UNSURE}) > 1:
            kept, is_wide = weight.data, weight.dtype is torch.float64
            weight.data = torch.empty(0, dtype=torch.float32 if is_wide else torch.float64)
            weight.data = kept
    return func(*args, **kwargs)


def _pack_sequence(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    refusals.check_lengths(args[1])
    return _lengths_on_host(func, args, kwargs)


def _lengths_on_host(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    data, lengths = func(*args, **kwargs)
    return data, mark(lengths, HOST)
