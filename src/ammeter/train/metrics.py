"""Metrics that give the single-process result on any number of ranks.

`update` keeps no graph and never waits for the GPU. `compute` is one collective, so call it on every rank.
"""

import math
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ammeter.base.errors import UsageError
from ammeter.train import settings
from ammeter.train.ranks import Group, sum_over_ranks

__all__ = ["Accuracy", "Collection", "Mean", "Sum"]

_FOLD_BATCHES = 64
_FOLD_ELEMENTS = 2**20


def _float64(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float64, device="cpu")


class _Metric(ABC):
    """A metric is a few float64 sums, which add up across ranks, and a formula over them."""

    @abstractmethod
    def _sums(self) -> Tensor: ...

    @abstractmethod
    def _set_sums(self, sums: Sequence[float] | None) -> None: ...

    @abstractmethod
    def _value(self, sums: Sequence[float]) -> float: ...

    def compute(self, group: Group = None) -> float:
        """The value over everything that the ranks of `group` (by default all) have seen since `reset`."""
        return self._value(sum_over_ranks(self._sums(), group).tolist())

    def reset(self) -> None:
        self._set_sums(None)

    def state_dict(self) -> dict[str, Any]:
        """This rank's sums."""
        return {"sums": self._sums().tolist()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._set_sums(state["sums"])


class Sum(_Metric):
    """The sum of every element of every value."""

    _totals: dict[int, Tensor]  # one per device, to add in place
    _host_total: float

    def __init__(self) -> None:
        self.reset()

    def update(self, value: Tensor | float) -> None:
        try:
            total = self._totals[value.get_device()]  # type: ignore[union-attr]
        except (AttributeError, KeyError):
            if not isinstance(value, Tensor):
                self._host_total += float(_total_of(_as_value(value)))
                return
            with torch.inference_mode(False):  # or only inference mode could add to it
                total = torch.zeros((), dtype=torch.float64, device=value.device)
            self._totals[value.get_device()] = total
        total.add_(_total_of(value))

    def _sums(self) -> Tensor:
        return sum((total.cpu() for total in self._totals.values()), _float64([self._host_total]))

    def _set_sums(self, sums: Sequence[float] | None) -> None:
        self._totals, self._host_total = {}, sums[0] if sums else 0.0

    def _value(self, sums: Sequence[float]) -> float:
        return sums[0]


class Mean(_Metric):
    """The weighted mean of every element of every value; NaN if there were none."""

    _total: Tensor
    _weight: Tensor
    _host_weight: float

    def __init__(self) -> None:
        self.reset()

    def update(self, value: Tensor | float, weight: Tensor | float = 1) -> None:
        """Pass per-sample values, or a batch's mean with `weight=len(batch)`.

        `weight` is one number, or has the shape of `value`. A value of weight zero is ignored, even a NaN.
        """
        if not isinstance(value, Tensor):
            value = _as_value(value)
        if type(weight) is not int:
            weight = _as_value(weight)
        if isinstance(weight, Tensor):
            self._update_weighted(torch.as_tensor(value, dtype=torch.float64).detach(), weight.detach())
        elif weight > 0:
            # Out of place: the total moves to the values' device by itself, and survives inference mode.
            self._total = self._total.add(_total_of(value), alpha=weight)
            self._host_weight += weight * value.numel() if isinstance(value, Tensor) else weight
        elif weight != 0:
            raise UsageError(f"weight must be zero or more, not {weight!r}")

    def _update_weighted(self, value: Tensor, weight: Tensor) -> None:
        if weight.ndim and weight.shape != value.shape:
            raise UsageError(
                f"values of shape {list(value.shape)} and weights of shape {list(weight.shape)} would "
                "broadcast; give them one shape"
            )
        weight = weight.to(value.device if value.is_cuda else weight.device, torch.float64, non_blocking=True)
        self._total = self._total + _total_of((value * weight).masked_fill_(weight == 0, 0))
        self._weight = self._weight + (weight.sum() if weight.ndim else weight * value.numel())

    def _sums(self) -> Tensor:
        return torch.stack([self._total.cpu(), self._weight.cpu() + self._host_weight])

    def _set_sums(self, sums: Sequence[float] | None) -> None:
        total, weight = sums or (0.0, 0.0)
        self._total = _float64(total)
        self._weight = _float64(0.0)
        self._host_weight = weight

    def _value(self, sums: Sequence[float]) -> float:
        total, weight = sums
        return total / weight if weight else math.nan


def _as_tensor(values: Any) -> Tensor:
    try:
        return values if isinstance(values, Tensor) else torch.tensor(np.asarray(values), device="cpu")
    except (TypeError, ValueError) as error:
        raise UsageError(f"a metric takes tensors, arrays or numbers, not {reprlib.repr(values)}") from error


def _as_value(value: Any) -> Tensor | float:
    return value if isinstance(value, Tensor | int | float) else _as_tensor(value)


def _total_of(value: Tensor | float) -> Tensor | float:
    if not isinstance(value, Tensor):
        return float(value)
    if value.requires_grad:
        value = value.detach()
    return value.sum(dtype=torch.float64) if value.ndim else value


class Accuracy(_Metric):
    """The share of labels that are predicted correctly; NaN if there were none.

    The shapes say which kind it is. Logits shaped like the labels are binary, and predict 1 above zero.
    Logits with one more dimension, `class_dim`, are multiclass. A prediction from NaN is wrong.

    Args:
        top_k: a label among the `top_k` highest logits is correct.
        ignore_index: labels with this value do not count.
        class_dim: as in `cross_entropy`; pass -1 for logits shaped [batch, token, class].
        multilabel: labels shaped [N, C] or [N, C, H, W] are C binary decisions each, not one-hot labels.
        check_logits: refuse binary inputs that look like probabilities.
    """

    _counts: Tensor
    _guesses: list[Tensor]  # of the batches that are not counted yet
    _peaks: list[Tensor]  # their highest logits, which are NaN if any is
    _labels: list[Tensor]
    _waiting: int
    _kind: tuple[int, torch.device]  # their classes (0 if binary) and device

    def __init__(
        self,
        *,
        top_k: int = 1,
        ignore_index: int = -100,
        class_dim: int = 1,
        multilabel: bool = False,
        check_logits: bool = True,
    ) -> None:
        settings.require_count("top_k", top_k)
        self._top_k = top_k
        self._ignore_index = ignore_index
        self._class_dim = class_dim
        self._multilabel = multilabel
        self._check_logits = check_logits
        self.reset()

    def update(self, logits: Tensor, target: Tensor) -> None:
        """Wrong shapes are refused here. Wrong values are refused by `compute`, which has to wait anyway."""
        if not (isinstance(logits, Tensor) and isinstance(target, Tensor)):
            logits, target = _as_tensor(logits), _as_tensor(target)
        if logits.requires_grad:
            logits = logits.detach()
        if logits.shape == target.shape:
            self._check_binary(logits)
            classes, guesses = 0, logits.clone() if logits.ndim == 1 else logits.flatten().clone()
            peaks = guesses
        else:
            classes, peaks, guesses = self._guess_classes(logits, target)
        if target.device != guesses.device:
            target = target.to(guesses.device, non_blocking=guesses.is_cuda)
        if (classes, guesses.device) != self._kind:
            self._fold()
            self._kind = (classes, guesses.device)
        # Counting and checking take a dozen kernels, so they run once for many batches.
        self._guesses.append(guesses)
        self._peaks.append(peaks)
        self._labels.append(target.clone() if target.ndim == 1 else target.flatten().clone())
        self._waiting += guesses.numel()
        if len(self._labels) >= _FOLD_BATCHES or self._waiting >= _FOLD_ELEMENTS:
            self._fold()

    def _check_binary(self, logits: Tensor) -> None:
        if not logits.dtype.is_floating_point:
            raise UsageError(f"Accuracy takes the model's logits, not predictions of type {logits.dtype}")
        if self._top_k > 1:
            raise UsageError(f"top_k={self._top_k} needs logits with a class dimension that the labels lack")
        # Three dimensions are taken for masks, [N, H, W].
        if logits.ndim not in (0, 1, 3) and logits.shape[1] > 1 and not self._multilabel:
            raise UsageError(
                f"logits and labels both have shape {list(logits.shape)}: for one-hot labels pass "
                "target.argmax(1); for separate yes-or-no labels use Accuracy(multilabel=True)"
            )

    def _guess_classes(self, logits: Tensor, target: Tensor) -> tuple[int, Tensor, Tensor]:
        shape = list(logits.shape)
        classes = shape.pop(self._class_dim) if -len(shape) <= self._class_dim < len(shape) else 0
        if classes < 2 or shape != list(target.shape):
            fits_last = logits.shape[:-1] == target.shape and logits.shape[-1] > 1
            raise UsageError(
                f"logits of shape {list(logits.shape)} do not fit labels of shape {list(target.shape)}: "
                + (
                    "pass class_dim=-1"
                    if fits_last
                    else "binary logits need the labels' very shape, or they would broadcast, and "
                    f"multiclass ones two or more classes in dimension {self._class_dim}"
                )
            )
        if self._top_k > classes:
            raise UsageError(f"top_k={self._top_k} is more than the {classes} classes")
        if self._top_k == 1:
            peaks, best = logits.max(self._class_dim)
            return (classes, peaks, best) if best.ndim == 1 else (classes, peaks.flatten(), best.flatten())
        peaks, best = logits.topk(self._top_k, self._class_dim)
        best = best.movedim(self._class_dim, -1).reshape(-1, self._top_k)
        return classes, peaks.select(self._class_dim, 0).flatten(), best

    def _fold(self) -> None:
        if not self._labels:
            return
        guesses, labels = torch.cat(self._guesses), torch.cat(self._labels).detach()
        answered = ~torch.cat(self._peaks).isnan()
        self._guesses, self._peaks, self._labels, self._waiting = [], [], [], 0
        classes, device = self._kind
        whole = labels.long()  # narrow types would wrap around in the comparisons
        counted = whole != self._ignore_index
        invalid = (whole < 0) | (whole >= (classes or 2))
        if labels.dtype.is_floating_point:
            invalid |= whole != labels
        if classes:
            correct = (guesses == whole[:, None]).any(1) if guesses.ndim == 2 else guesses == whole
            facts = [correct & answered, counted, invalid]
        else:
            outside = (guesses < 0) | (guesses > 1)
            correct = (guesses > 0) == (whole == 1)
            facts = [correct & answered, counted, invalid, outside, guesses < 0.5, guesses > 0.5]
        counts = (torch.stack(facts) & counted).sum(1)
        counts = torch.nn.functional.pad(counts, (0, len(self._counts) - len(facts)))
        self._counts = self._counts.to(device, non_blocking=counts.is_cuda) + counts

    def _sums(self) -> Tensor:
        self._fold()
        return self._counts.cpu()

    def _set_sums(self, sums: Sequence[float] | None) -> None:
        self._counts = _float64(sums or [0.0] * 6)
        self._guesses = []
        self._peaks = []
        self._labels = []
        self._waiting = 0
        self._kind = (0, self._counts.device)

    def _value(self, sums: Sequence[float]) -> float:
        correct, counted, invalid, outside, below_half, above_half = sums
        if invalid:
            raise UsageError(
                f"{invalid:.0f} of {counted:.0f} labels are not class numbers (0 or 1 when binary): pass the "
                "labels as they were before smoothing or mixing, or set ignore_index"
            )
        if outside:
            self._check_logits = False  # they are logits, whatever range a later epoch's fall in
        if self._check_logits and below_half and above_half:
            raise UsageError(
                f"all {counted:.0f} binary inputs lie between 0 and 1, on both sides of 0.5, so they look "
                "like probabilities: pass the logits from before the sigmoid, or set check_logits=False"
            )
        return correct / counted if counted else math.nan


class Collection(Mapping[str, Any]):
    """Named metrics that are computed together, in one collective. Update each by name: `all["loss"]`."""

    def __init__(self, **metrics: _Metric) -> None:
        for name, metric in metrics.items():
            if not isinstance(metric, _Metric):
                raise UsageError(f"{name} must be a Mean, Sum or Accuracy, not {type(metric).__name__}")
        self._metrics = dict(metrics)

    def __getitem__(self, name: str) -> Any:
        return self._metrics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._metrics)

    def __len__(self) -> int:
        return len(self._metrics)

    def compute(self, group: Group = None) -> dict[str, float]:
        if not self._metrics:
            return {}
        names = sorted(self._metrics)  # the same order on every rank
        parts = [self._metrics[name]._sums() for name in names]
        totals = sum_over_ranks(torch.cat(parts), group).cpu().split([len(part) for part in parts])
        sums = dict(zip(names, totals, strict=True))
        return {name: metric._value(sums[name].tolist()) for name, metric in self._metrics.items()}

    def reset(self) -> None:
        for metric in self._metrics.values():
            metric.reset()

    def state_dict(self) -> dict[str, Any]:
        return {name: metric.state_dict() for name, metric in self._metrics.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, metric in self._metrics.items():
            metric.load_state_dict(state[name])
