"""CPU versions of the fused kernels that only CUDA has. Each computes in float32 and rounds once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ammeter.base.torch_private import interception
from ammeter.base.torch_private.cuda_hooks import RealGenerator
from ammeter.virtual.device.places import raw_place
from ammeter.virtual.device.randomness import Randomness
from ammeter.virtual.numerics.arithmetic import in_true_float32

_aten = torch.ops.aten
ROW_BLOCK = 32  # the efficient kernel pads its log-sum-exp to a multiple


class Scores:
    """Attention's operands in float32, with a key and a value for every head."""

    def __init__(
        self, inputs: tuple[Tensor, ...], bias: Tensor | None, dropout: float, is_causal: bool, scale: Any
    ) -> None:
        query, key, value = (tensor.float() for tensor in inputs)
        self.repeats = query.size(1) // key.size(1)
        if self.repeats > 1:
            key, value = (tensor.repeat_interleave(self.repeats, 1) for tensor in (key, value))
        self.inputs, self.bias = (query, key, value), None if bias is None else bias.float()
        self.dropout, self.is_causal = dropout, is_causal
        self.scale = query.size(3) ** -0.5 if scale is None else scale
        # The CPU's own fused kernel never holds all the scores, but it does less.
        self.fuses = not dropout and query.size(3) == value.size(3) and query.stride(3) == 1

    def forward(self, seed: int) -> tuple[Tensor, Tensor]:
        if self.fuses:
            fused = _aten._scaled_dot_product_flash_attention_for_cpu
            output, total = fused(*self.inputs, 0.0, self.is_causal, attn_mask=self.bias, scale=self.scale)
            return output, total
        with in_true_float32("matmul", on_cuda=False):
            weights, total = self._weights()
            return (weights * self._kept(weights, seed)) @ self.inputs[2], total

    def backward(self, grad: Tensor, output: Tensor, total: Tensor, seed: int, for_bias: bool) -> list[Any]:
        query, key, value = self.inputs
        grad, of_scores = grad.float(), None
        if self.fuses and not for_bias:
            fused = _aten._scaled_dot_product_flash_attention_for_cpu_backward
            saved = (output.float(), total[..., : query.size(2)].contiguous())
            grads = fused(
                grad, *self.inputs, *saved, 0.0, self.is_causal, attn_mask=self.bias, scale=self.scale
            )
        else:
            with in_true_float32("matmul", on_cuda=False):
                weights, _ = self._weights()
                kept = self._kept(weights, seed)
                of_weights = (grad @ value.mT) * kept
                of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
                scaled = of_scores * self.scale
                grads = (scaled @ key, scaled.mT @ query, (weights * kept).mT @ grad)
        shared = [each.unflatten(1, (-1, self.repeats)).sum(2) for each in grads[1:]]
        return [grads[0], *shared, of_scores if for_bias else None]

    def _weights(self) -> tuple[Tensor, Tensor]:
        scores = self.inputs[0] @ self.inputs[1].mT * self.scale
        if self.bias is not None:
            scores += self.bias
        if self.is_causal:
            scores.masked_fill_(torch.ones(scores.shape[-2:], dtype=torch.bool).triu_(1), -torch.inf)
        total = scores.logsumexp(-1)
        return _aten._safe_softmax(scores, -1), total.masked_fill_(total == -torch.inf, 0)

    def _kept(self, weights: Tensor, seed: int) -> Any:
        if not 0 < self.dropout < 1:
            return 1 - self.dropout
        generator = RealGenerator().manual_seed(seed)
        return torch.empty(weights.shape).bernoulli_(1 - self.dropout, generator=generator) / (
            1 - self.dropout
        )


def draw_seed(randomness: Randomness, query: Tensor, dropout: float) -> int:
    if not dropout:
        return 0
    drawn = torch.empty((), dtype=torch.int32)
    return int(randomness.draw(max(raw_place(query), 0), _aten.random_.default, (drawn,), {}))


def flash_state(seed: int) -> tuple[Tensor, Tensor]:
    return torch.tensor([seed, 0]).to(torch.uint64), torch.zeros((), dtype=torch.uint64)


def _heads_inside(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """The efficient kernel lays out its results by position first, and then by head."""
    return torch.empty_permuted(tensor.shape, (0, 2, 1, 3), dtype=dtype).copy_(tensor)


def _flash(
    randomness: Randomness,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    scale: float | None = None,
) -> Any:
    seed = draw_seed(randomness, query, dropout)
    output, total = Scores((query, key, value), None, dropout, is_causal, scale).forward(seed)
    results = (torch.empty_like(query).copy_(output), total.contiguous())
    return *results, None, None, query.size(2), key.size(2), *flash_state(seed), query.new_empty(0)


def _flash_backward(grad: Tensor, *args: Any, scale: float | None = None) -> Any:
    inputs, (output, total), (dropout, is_causal, state, _) = args[:3], args[3:5], args[9:]
    seed = state.tolist()[0] if dropout else 0
    grads = Scores(inputs, None, dropout, is_causal, scale).backward(grad, output, total, seed, False)
    return tuple(torch.empty_like(tensor).copy_(each) for tensor, each in zip(inputs, grads, strict=False))


def _efficient(
    randomness: Randomness,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    trains: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Any:
    seed = draw_seed(randomness, query, dropout)
    output, total = Scores((query, key, value), bias, dropout, is_causal, scale).forward(seed)
    total = torch.nn.functional.pad(total, (0, -total.size(2) % ROW_BLOCK)) if trains else total[..., :0]
    return _heads_inside(output, query.dtype), total.contiguous(), torch.tensor(seed), torch.tensor(0)


def _efficient_backward(grad: Tensor, *args: Any, scale: float | None = None) -> Any:
    inputs, (bias, output, total, seed, _, dropout, wanted, *is_causal) = args[:3], args[3:]
    scores = Scores(inputs, bias, dropout, any(is_causal), scale)
    *grads, of_bias = scores.backward(grad, output, total, int(seed) if dropout else 0, wanted[3])
    return *(_heads_inside(each, grad.dtype) for each in grads), of_bias.to(bias.dtype) if wanted[3] else None


def _cudnn(
    randomness: Randomness,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    trains: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    scale: float | None = None,
) -> Any:
    seed = draw_seed(randomness, query, dropout)
    output, total = Scores((query, key, value), bias, dropout, is_causal, scale).forward(seed)
    order = sorted(range(3), key=query.stride, reverse=True)  # laid out as the queries are
    output = torch.empty_permuted(output.shape, (*order, 3), dtype=query.dtype).copy_(output)
    lengths, state = (query.size(2), key.size(2)), (torch.tensor(seed), torch.tensor(0))
    return output, total[..., None].contiguous(), None, None, *lengths, *state, None


def _cudnn_backward(grad: Tensor, *args: Any, scale: float | None = None) -> Any:
    inputs, (output, total, seed, _, bias), (dropout, is_causal) = args[:3], args[3:8], args[12:]
    scores = Scores(inputs, bias, dropout, is_causal, scale)
    grads = scores.backward(grad, output, total[..., 0], int(seed) if dropout else 0, False)
    return tuple(torch.empty_like(tensor).copy_(each) for tensor, each in zip(inputs, grads, strict=False))


def _rms_norm(*args: Any) -> Any:
    return interception.decompose_as_torch_does(_aten._fused_rms_norm.default, args, {})


def rms_norm_backward(
    grad: Tensor, input: Tensor, shape: list[int], inverse: Tensor, weight: Tensor | None, wanted: list[bool]
) -> Any:
    wide = torch.promote_types(input.dtype, torch.float32)
    normalized, grad = input.to(wide) * inverse, grad.to(wide)
    scaled = grad if weight is None else grad * weight
    mean = (scaled * normalized).mean(list(range(-len(shape), 0)), keepdim=True)
    of_input = ((scaled - normalized * mean) * inverse).to(input.dtype).contiguous() if wanted[0] else None
    if weight is None or not wanted[1]:
        return of_input, None
    return of_input, (grad * normalized).sum_to_size(weight.shape).to(weight.dtype)


def fused_kernels(randomness: Randomness) -> dict[str, Callable[..., Any]]:
    return {
        "_scaled_dot_product_flash_attention": partial(_flash, randomness),
        "_scaled_dot_product_flash_attention_backward": _flash_backward,
        "_scaled_dot_product_efficient_attention": partial(_efficient, randomness),
        "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
        "_scaled_dot_product_cudnn_attention": partial(_cudnn, randomness),
        "_scaled_dot_product_cudnn_attention_backward": _cudnn_backward,
        "_fused_rms_norm": _rms_norm,
        "_fused_rms_norm_backward": rms_norm_backward,
    }
