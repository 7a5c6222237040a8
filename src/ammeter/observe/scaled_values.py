"""Follows the loss scale through losses and gradients, until something divides it out."""

from dataclasses import dataclass

import torch

from ammeter.base import loss_scales
from ammeter.base.torch_private.observing import UNSCALE_OP
from ammeter.observe.events import ForwardRan, ScaleAllowedFor, ScaledGradientsUsed
from ammeter.observe.provenance import Origin, origin_of, own_origin, set_origin
from ammeter.observe.readouts import Read
from ammeter.observe.records import Mark
from ammeter.observe.traced_numbers import Shown
from ammeter.observe.tracer import Operation, Tracer
from ammeter.observe.values import scalar_of, tensors_in

_NORMS = "linalg_vector_norm _foreach_norm norm sum mean max amax std dot _foreach_max".split()
_CLAMPS = "clamp clamp_min clamp_max _foreach_clamp_min _foreach_clamp_max".split()
_RESCALES = "mul div _foreach_mul _foreach_div".split()
_SCALE_FREE = "eq ne isnan isinf isfinite sign sgn".split()


@dataclass(eq=False)
class ScaledLoss(Mark):
    """The loss scale itself, or a loss multiplied by it."""

    scale: float


@dataclass(eq=False)
class ScaledGradient(Mark):
    scale: float


@dataclass(eq=False)
class ScaledNorm(Mark):
    scale: float


def mark_declared_scales() -> None:
    for tensor in loss_scales.declared():
        if isinstance(tensor, torch.Tensor) and (scale := scalar_of(tensor)) is not None:
            set_origin(tensor, Origin(frozenset([ScaledLoss(scale, site=None)])))


class ScaledValueTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        tracer.on_operations([UNSCALE_OP], self._unscaled)
        tracer.on_operations(_NORMS, self._note_norm)
        tracer.on_operations(_CLAMPS, self._note_clamp)
        tracer.on_operations(_RESCALES, self._note_rescale)
        tracer.on_operations(_SCALE_FREE, lambda operation: self._forget(operation.out))
        tracer.subscribe(Read, self._note_read)
        tracer.subscribe(Shown, self._note_read)
        tracer.subscribe(ForwardRan, lambda event: mark_declared_scales())

    @staticmethod
    def _forget(origin: Origin) -> None:
        if origin.marks:
            origin.drop(ScaledLoss, ScaledGradient, ScaledNorm)

    def _unscaled(self, operation: Operation) -> None:
        for gradient in tensors_in(operation.args[0]):
            self._forget(own_origin(gradient))

    def _note_norm(self, operation: Operation) -> None:
        scaled = operation.out.newest(ScaledGradient)
        if scaled and not operation.out.newest(ScaledNorm):
            operation.out.add(ScaledNorm(scaled.scale, site=self._tracer.site()))

    def _note_clamp(self, operation: Operation) -> None:
        scaled = operation.out.newest(ScaledGradient)
        if scaled and not operation.out.newest(ScaledNorm) and scaled.scale != 1:
            self._tracer.emit(ScaledGradientsUsed(self._tracer.site(), "clipped", scaled.scale, None))

    def _note_rescale(self, operation: Operation) -> None:
        out = operation.out
        scaled = out.newest(ScaledGradient) or out.newest(ScaledLoss)
        if scaled is None or len(operation.args) < 2:
            return
        if not isinstance(operation.result, torch.Tensor) and out.newest(ScaledLoss):
            self._tracer.emit(ScaleAllowedFor(self._tracer.site()))
            return
        by_norm = origin_of(operation.args[1]).newest(ScaledNorm)
        factor = scalar_of(operation.args[1])
        if by_norm and operation.in_place and by_norm.scale != 1:
            self._tracer.emit(ScaledGradientsUsed(self._tracer.site(), "clipped", by_norm.scale, None))
        elif factor and not by_norm:
            shrinks_by = factor if operation.name.endswith("div") else 1 / factor
            if _undoes(shrinks_by, scaled.scale):
                if out.newest(ScaledNorm):
                    self._tracer.emit(ScaleAllowedFor(self._tracer.site()))
                self._forget(out)

    def _note_read(self, read: Read | Shown) -> None:
        norm = read.origin.newest(ScaledNorm)
        if norm and read.is_floating and norm.scale != 1:
            self._tracer.emit(ScaledGradientsUsed(norm.site, "read", norm.scale, read.value))


def _undoes(divisor: float, scale: float) -> bool:
    """Whether `divisor` is the scale, perhaps times a count of batches or ranks."""
    multiple = divisor / scale if scale else 0.0
    return 0.999 < multiple < 1e6 and abs(multiple - round(multiple)) < 1e-3 * multiple
