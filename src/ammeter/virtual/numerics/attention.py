"""Picks the attention kernel that CUDA would, by the conditions in torch's `sdp_utils.cpp`.

The choice decides what autograd keeps, and which operator DTensor and selective checkpointing see.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ammeter.base.torch_private import interception
from ammeter.hardware.gpus import Gpu
from ammeter.virtual.device.places import HOST, describe, raw_place

_aten = torch.ops.aten
_16_BITS = (torch.float16, torch.bfloat16)
_PREFER_CUDNN = ((9, 0), (10, 0))
_ALIGNMENT = 8  # of a head's width in flash attention, and of a mask's rows in the efficient kernel


class Attention:
    """One call of `scaled_dot_product_attention`."""

    def __init__(
        self,
        gpu: Gpu,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> None:
        self.gpu, self.inputs, self.mask = gpu, (query, key, value), attn_mask
        self.dropout, self.is_causal, self.scale, self.grouped = dropout_p, is_causal, scale, enable_gqa

    def _suits_fused(self) -> bool:
        query, key, value = self.inputs
        if any(t.ndim != 4 or not t.numel() or (t.stride(-1) != 1 and t.size(-1) > 1) for t in self.inputs):
            return False
        heads, shared = query.size(1), key.size(1)
        return (
            key.shape[:3] == value.shape[:3]
            and query.size(0) == key.size(0)
            and (heads % shared == 0 if self.grouped else heads == shared)
            and query.size(3) == key.size(3)
            and (self.mask is None or (self.mask.ndim in (2, 3, 4) and self.mask.stride(-1) == 1))
        )

    def _suits_tensor_cores(self) -> bool:
        return self.gpu.capability >= (8, 0) and self.inputs[0].dtype in _16_BITS and self._suits_fused()

    def suits_flash(self) -> bool:
        query, key, value = self.inputs
        return (
            torch.backends.cuda.flash_sdp_enabled()
            and self.mask is None
            and self._suits_tensor_cores()
            and query.size(3) == value.size(3) <= 256
            and not (self.is_causal and query.size(2) != key.size(2))
        )

    def suits_efficient(self) -> bool:
        query, key, value = self.inputs
        is_recent = self.gpu.capability >= (8, 0)
        types = (torch.float32, *(_16_BITS if is_recent else _16_BITS[:1]))
        alignment = 16 // query.element_size() if is_recent or query.dtype == torch.float16 else 1
        return (
            torch.backends.cuda.mem_efficient_sdp_enabled()
            and query.dtype in types
            and self._suits_fused()
            and query.size(1) == key.size(1)
            and query.size(3) % alignment == value.size(3) % alignment == 0
        )

    def suits_cudnn(self) -> bool:
        query, key, _ = self.inputs
        widths = [tensor.size(-1) for tensor in self.inputs]
        return (
            torch.backends.cuda.cudnn_sdp_enabled()
            and self._suits_tensor_cores()
            and all(width <= 256 and width % _ALIGNMENT == 0 for width in widths)
            and key.size(2) > 1
            and (query.size(2) > 1 or not self.dropout)
            and (self.mask is None or (self.mask.ndim != 3 and not self.mask.requires_grad))
        )

    def run(self) -> Tensor:
        if self.gpu.capability in _PREFER_CUDNN and self.suits_cudnn():
            return self._cudnn()
        if self.suits_flash():
            return self._flash()
        if self.suits_efficient():
            return self._efficient()
        if not torch.backends.cuda.math_sdp_enabled():
            if self.suits_cudnn():
                return self._cudnn()
            raise RuntimeError("No available kernel. Aborting execution.")
        result: Tensor = _aten._scaled_dot_product_attention_math(
            *self.inputs,
            self._bias(),
            self.dropout,
            self.is_causal,
            scale=self.scale,
            enable_gqa=self.grouped,
        )[0]
        return result

    def _flash(self) -> Tensor:
        width = self.inputs[0].size(3)
        padding = -width % _ALIGNMENT
        inputs = [pad(tensor, (0, padding)) if padding else tensor for tensor in self.inputs]
        scale = width**-0.5 if self.scale is None else self.scale
        result: Tensor = _aten._scaled_dot_product_flash_attention(
            *inputs, self.dropout, self.is_causal, scale=scale
        )[0]
        return result[..., :width] if padding else result

    def _cudnn(self) -> Tensor:
        bias = self._bias()
        if bias is not None and bias.ndim == 2:
            bias = bias.expand(len(self.inputs[0]), 1, -1, -1)
        result: Tensor = _aten._scaled_dot_product_cudnn_attention(
            *self.inputs, bias, self._trains(), self.dropout, self.is_causal, scale=self.scale
        )[0]
        return result

    def _trains(self) -> bool:
        return torch.is_grad_enabled() and any(
            t is not None and t.requires_grad for t in (*self.inputs, self.mask)
        )

    def _efficient(self) -> Tensor:
        query, key, value = self.inputs
        if (bias := self._bias()) is not None:
            if padding := -bias.size(-1) % _ALIGNMENT:
                bias = pad(bias, (0, padding))[..., :-padding]
            bias = bias.expand(*query.shape[:3], key.size(2))
        result: Tensor = _aten._scaled_dot_product_efficient_attention(
            query, key, value, bias, self._trains(), self.dropout, self.is_causal, scale=self.scale
        )[0]
        return result

    def _bias(self) -> Tensor | None:
        if self.mask is None or self.mask.dtype != torch.bool:
            return self.mask
        return torch.full_like(self.mask, -torch.inf, dtype=self.inputs[0].dtype).masked_fill_(self.mask, 0)


def attend(gpu: Gpu, *args: Any, **kwargs: Any) -> Any:
    call = Attention(gpu, *args, **kwargs)
    places = [raw_place(tensor) for tensor in call.inputs]
    if HOST in places and max(places) >= 0:
        query, key, value = map(describe, places)
        raise RuntimeError(
            "Expected query, key, and value to have the same device type, but got "
            f"query.device: {query} key.device: {key} and value.device: {value} instead."
        )
    dtype = call.inputs[0].dtype
    is_valid = all(tensor.dtype == dtype and tensor.ndim > 1 for tensor in call.inputs) and (
        call.mask is None or call.mask.dtype in (torch.bool, torch.float32, dtype)
    )
    if max(places) >= 0 and is_valid:
        return call.run()
    return interception.decompose_as_torch_does(_aten.scaled_dot_product_attention.default, args, kwargs)
