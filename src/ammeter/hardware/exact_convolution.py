"""Convolutions and their gradients as matrix products on a tensor core.

Each output is one unbroken sum. The result and the input's gradient sum over the filter's taps and, within a
tap, over channels; the weight's gradient sums over samples and, within a sample, over positions.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from ammeter.hardware.exact_matmul import add_product, require_exact
from ammeter.hardware.formats import Format, round_to
from ammeter.hardware.gpus import Gpu
from ammeter.hardware.units import Unit, find_unit

_WINDOW_BUDGET = 1 << 24  # numbers unfolded at a time


def exact_convolution(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    *,
    gpu: Gpu,
    format: Format,
) -> torch.Tensor:
    """`aten.convolution` as float32. The bias is added afterwards, in float32."""
    # torch checks the arguments and works out the shape, which costs nothing for an empty batch.
    checked = (None if t is None else t.detach().float().cpu() for t in (input[:0], weight, bias))
    arguments = stride, padding, dilation, transposed, output_padding, groups
    size = torch.ops.aten.convolution(*checked, *arguments).shape[2:]
    filter = _Filter.of(weight, stride, padding, dilation, groups, gpu, format)
    rounded = round_to(input, format, gpu).cpu()
    output = (filter.scatter(rounded, size) if transposed else filter.gather(rounded)).to(input.device)
    if bias is not None:
        output += bias.detach().float().reshape(-1, *[1] * len(size))
    return output


def exact_convolution_backward(
    grad_output: torch.Tensor,
    input: torch.Tensor,
    weight: torch.Tensor,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    output_mask: Sequence[bool],
    *,
    gpu: Gpu,
    format: Format,
) -> tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor | None]:
    """`aten.convolution_backward` as float32."""
    filter = _Filter.of(weight, stride, padding, dilation, groups, gpu, format)
    grad = round_to(grad_output, format, gpu).cpu()
    grad_input = grad_weight = grad_bias = None
    if output_mask[0]:
        size = input.shape[2:]
        grad_input = (filter.gather(grad, size) if transposed else filter.scatter(grad, size)).to(
            input.device
        )
    if output_mask[1]:
        rounded = round_to(input, format, gpu).cpu()
        wide, narrow = (grad, rounded) if transposed else (rounded, grad)
        grad_weight = filter.gradient(wide, narrow).to(weight.device)
    if output_mask[2]:
        grad_bias = grad_output.detach().float().sum([0, *range(2, grad.ndim)])
    return grad_input, grad_weight, grad_bias


@dataclass(frozen=True)
class _Filter:
    """A weight between a wide image, which it slides over, and a narrow one with a pixel for each stop."""

    weight: torch.Tensor  # [groups, narrow channels, wide channels, *taps]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    unit: Unit

    @classmethod
    def of(
        cls,
        weight: torch.Tensor,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        gpu: Gpu,
        format: Format,
    ) -> "_Filter":
        require_exact(gpu)
        stride, padding, dilation = (
            list(v) * ((weight.ndim - 2) // len(v)) for v in (stride, padding, dilation)
        )
        grouped = round_to(weight, format, gpu).cpu().unflatten(0, (groups, -1))
        return cls(grouped, stride, padding, dilation, find_unit(gpu, format))

    @property
    def spans(self) -> list[int]:
        return [(taps - 1) * gap + 1 for taps, gap in zip(self.weight.shape[3:], self.dilation, strict=True)]

    def gather(self, wide: torch.Tensor, size: Sequence[int] | None = None) -> torch.Tensor:
        """From the wide image to the narrow one: the plain convolution."""
        return self._apply(self._wide_windows(wide, size), self.weight.movedim(2, -1).flatten(2))

    def scatter(self, narrow: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
        """From the narrow image to a wide one of `size`: a convolution over its spaced-out pixels."""
        lengths = [
            (length - 1) * step + 1 for length, step in zip(narrow.shape[2:], self.stride, strict=True)
        ]
        spaced = narrow.new_zeros(*narrow.shape[:2], *lengths)
        spaced[tuple(slice(None, None, step) for step in (1, 1, *self.stride))] = narrow
        margins = [
            (span - 1 - pad, wanted + pad - length)
            for span, pad, wanted, length in zip(self.spans, self.padding, size, lengths, strict=True)
        ]
        windows = self._windows(spaced, margins, [1] * len(size))
        return self._apply(
            windows, self.weight.flip(list(range(3, self.weight.ndim))).movedim(1, -1).flatten(2)
        )

    def gradient(self, wide: torch.Tensor, narrow: torch.Tensor) -> torch.Tensor:
        groups, narrow_channels, wide_channels, *taps = self.weight.shape
        windows = self._wide_windows(wide, narrow.shape[2:])
        result = wide.new_zeros(groups, narrow_channels, math.prod(taps) * wide_channels)
        for samples, unfolded in self._unfold(windows):
            pixels = narrow[samples].transpose(0, 1).reshape(groups, narrow_channels, -1)
            add_product(pixels, unfolded, result, unit=self.unit)
        return result.reshape(-1, *taps, wide_channels).movedim(-1, 1).contiguous()

    def _wide_windows(self, wide: torch.Tensor, size: Sequence[int] | None) -> torch.Tensor:
        windows = self._windows(wide, [(pad, pad) for pad in self.padding], self.stride)
        # A transposed convolution's output padding can leave room for stops that it never made.
        return windows[(slice(None), slice(None), *map(slice, size or ()))]

    def _windows(
        self, image: torch.Tensor, margins: list[tuple[int, int]], stride: list[int]
    ) -> torch.Tensor:
        """A view of shape [groups, samples, *stops, *taps, channels]."""
        padded = F.pad(image, [margin for pair in reversed(margins) for margin in pair])
        windows = padded.movedim(1, -1).contiguous()  # so that unfolding copies runs of channels
        for axis, (span, step, gap) in enumerate(
            zip(self.spans, stride, self.dilation, strict=True), start=1
        ):
            windows = windows.unfold(axis, span, step)[..., ::gap]
        return torch.unflatten(windows.movedim(image.ndim - 1, -1), -1, (len(self.weight), -1)).movedim(-2, 0)

    def _unfold(self, windows: torch.Tensor) -> Iterator[tuple[slice, torch.Tensor]]:
        """A few samples at a time, as [groups, samples * stops, taps * channels]."""
        last_stop = 1 + len(self.stride)
        stops = math.prod(windows.shape[2 : last_stop + 1])
        whole_blocks = self.unit.block // math.gcd(
            self.unit.block, stops
        )  # a sum can only pause between blocks
        per_sample = len(windows) * math.prod(windows.shape[2:])
        step = max(1, _WINDOW_BUDGET // (per_sample * whole_blocks)) * whole_blocks
        for start in range(0, windows.shape[1], step):
            samples = slice(start, start + step)
            yield samples, windows[:, samples].flatten(1, last_stop).flatten(2)

    def _apply(self, windows: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        groups, channels = matrix.shape[:2]
        size = windows.shape[2 : 2 + len(self.stride)]
        result = windows.new_empty(windows.shape[1], groups * channels, *size)
        for samples, unfolded in self._unfold(windows):
            product = unfolded.new_zeros(groups, unfolded.shape[1], channels)
            add_product(unfolded, matrix.mT, product, unit=self.unit)
            result[samples] = product.mT.reshape(groups * channels, -1, *size).transpose(0, 1)
        return result
