"""Counts the arithmetic that a job asks for, before it is done."""

from collections.abc import Callable
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from ammeter.base.patching import Patches
from ammeter.base.torch_private.interception import no_function_modes, running_node_number
from ammeter.virtual.numerics.arithmetic import Product


class Work:
    def __init__(self) -> None:
        self.flops = 0  # of all products so far
        self.forward_flops = 0  # of those that the next backward pass will go back over
        self.parameters = self.embeddings = 0  # of the live modules; the second is part of the first
        self.most_parameters = 0
        self.counts_flops = False  # for as long as somebody asks
        self.on_growth: Callable[[], None] | None = None  # may raise, so that the work is never done
        self._sizes: WeakKeyDictionary[torch.nn.Module, _Sizes] = WeakKeyDictionary()

    def install(self, patches: Patches) -> None:
        patches.callback(register_module_parameter_registration_hook(self._register).remove)

    def count(self, name: str, product: Product, args: Any) -> None:
        factors = [args[position] for position in product.factors]
        for factor in factors:
            if factor.is_nested or factor.layout is not torch.strided or factor.is_meta:
                return
        flops = _flops(name, factors, args)
        self.flops += flops
        if running_node_number() is not None:
            self.forward_flops = 0
        elif torch.is_grad_enabled() and any(factor.requires_grad for factor in factors):
            self.forward_flops += flops
        if self.on_growth:
            self.on_growth()

    def _register(self, module: torch.nn.Module, name: str, parameter: torch.Tensor) -> None:
        if type(module).__hash__ is not object.__hash__ or torch.nn.parameter.is_lazy(parameter):
            return
        sizes = self._sizes.get(module)
        if sizes is None:
            is_table = isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag)
            sizes = self._sizes[module] = _Sizes(self, is_table)
        with no_function_modes():
            sizes.set(name, parameter.numel())
        self.most_parameters = max(self.most_parameters, self.parameters)
        if self.on_growth:
            self.on_growth()


class _Sizes:
    """One module's parameters, which count for as long as it lives."""

    def __init__(self, work: Work, is_table: bool) -> None:
        self._work, self._is_table = work, is_table
        self._sizes: dict[str, int] = {}

    def set(self, name: str, size: int) -> None:
        growth, self._sizes[name] = size - self._sizes.get(name, 0), size
        self._work.parameters += growth
        self._work.embeddings += growth * self._is_table

    def __del__(self) -> None:
        for name in list(self._sizes):
            self.set(name, 0)


def _flops(name: str, factors: list[torch.Tensor], args: Any) -> int:
    if name.startswith("_cudnn_rnn"):
        weights: int = sum(weight.numel() for weight in args[1])
        return 2 * prod(factors[0].shape[:-1]) * weights * (2 if "backward" in name else 1)
    first, second = factors[:2]
    if "attention" in name:
        return 4 * first.numel() * second.shape[-2] * (2 if "backward" in name else 1)
    if name == "convolution_backward":
        return 4 * first.numel() * prod(factors[2].shape[1:])
    if "convolution" in name:
        stride, is_transposed = args[3], args[6]
        return (
            2
            * len(first)
            * prod(first.shape[2:])
            * second.numel()
            // (1 if is_transposed else max(prod(stride), 1))
        )
    if "rnn" in name:
        return 2 * prod(first.shape[:-1]) * (second.numel() + factors[2].numel())
    return 2 * first.numel() * (second.shape[-1] if second.ndim > 1 else 1)
