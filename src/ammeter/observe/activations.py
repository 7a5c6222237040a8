"""Follows what a value stands for: a layer's raw output, a probability, an index or a sign."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import nn

from ammeter.base.sites import Site
from ammeter.observe.events import ActivatedTwice, OutputThresholded, OutputUsed
from ammeter.observe.provenance import origin_of
from ammeter.observe.records import Mark
from ammeter.observe.tracer import LossGraph, Operation, Tracer
from ammeter.observe.values import as_float64, fills_storage, scalar_of, shape_of

# These move or select values without changing what they stand for.
_CARRIERS = (
    "_to_copy clone copy index index_select masked_select upsample_bilinear2d upsample_nearest2d "
    "upsample_trilinear3d upsample_nearest3d repeat flip"
).split()
_APPLIES = {
    "sigmoid": "sigmoid",
    "binary_cross_entropy_with_logits": "sigmoid",
    "log_sigmoid_forward": "sigmoid",
    "_softmax": "softmax",
    "_log_softmax": "softmax",
    "logsumexp": "softmax",
}
_NOT_FOR_LOGITS = ("mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy")


@dataclass(frozen=True)
class Meaning:
    kind: Literal["raw", "sigmoid", "softmax", "flat-argmax", "classes", "sign", "decision"]
    site: Site | None = None
    layer: int = 0
    is_whole: bool = True  # no column of the layer's output has been split off
    shape: tuple[int, ...] = ()


@dataclass(eq=False)
class Twice(Mark):
    first: Meaning
    second: str


@dataclass(eq=False)
class RoundedOutput(Mark):
    layer: int


def note_layer_output(layer: nn.Module, output: torch.Tensor) -> None:
    origin = origin_of(output)
    if origin.marks and origin.meaning is None:
        origin.meaning = Meaning("raw", layer=id(layer))


class ActivationTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        tracer.on_operations(_CARRIERS, self._carry)
        tracer.on_operations(["clamp", "mean", "amax"], self._carry_probability)
        tracer.on_operations(["cat", "stack"], self._carry_from_list)
        tracer.on_operations(_APPLIES, self._activate)
        tracer.on_operations(_NOT_FOR_LOGITS, lambda operation: self._note_use(operation, as_logits=False))
        tracer.on_operations(["gt", "ge", "lt", "le", "round"], self._threshold)
        tracer.on_operations(["argmax", "argmin"], self._argmax)
        tracer.on_operations(["sign"], self._sign)
        tracer.subscribe(LossGraph, self._report_twice)
        tracer.subscribe(LossGraph, self._excuse_quantisation)

    @staticmethod
    def _carry(operation: Operation) -> None:
        position = 1 if operation.name == "copy" and len(operation.args) > 1 else 0
        meaning: Meaning | None = operation.origins[position].meaning
        if meaning and meaning.kind == "raw" and not fills_storage(operation.args[position]):
            meaning = replace(meaning, is_whole=False)
        if not operation.in_place or fills_storage(operation.result):
            operation.out.meaning = meaning

    @staticmethod
    def _carry_probability(operation: Operation) -> None:
        meaning = operation.origins[0].meaning
        if meaning and meaning.kind in ("sigmoid", "softmax"):
            operation.out.meaning = meaning

    @staticmethod
    def _carry_from_list(operation: Operation) -> None:
        parts = operation.args[0]
        if isinstance(parts, list | tuple) and parts and origin_of(parts[0]).meaning:
            meanings = {origin_of(part).meaning for part in parts}
            if len(meanings) == 1:
                operation.out.meaning = meanings.pop()

    def _activate(self, operation: Operation) -> None:
        if not operation.origins[0].from_model:
            return
        applied, before = _APPLIES[operation.name], operation.origins[0].meaning
        self._note_use(operation, as_logits=True)
        # A softmax over sigmoid gates is a known design; a cross entropy over them is not.
        in_loss = operation.name in ("_log_softmax", "binary_cross_entropy_with_logits")
        if before and (before.kind == applied or (before.kind in _APPLIES.values() and in_loss)):
            operation.out.add(Twice(before, applied, site=self._tracer.site()))
        if operation.name in ("sigmoid", "_softmax"):
            kind: Literal["sigmoid", "softmax"] = "sigmoid" if applied == "sigmoid" else "softmax"
            operation.out.meaning = Meaning(kind, self._tracer.site())

    def _note_use(self, operation: Operation, as_logits: bool) -> None:
        meaning = operation.origins[0].meaning
        if meaning and meaning.kind == "raw":
            whole = meaning.is_whole and fills_storage(operation.args[0])
            if whole or not as_logits:
                self._tracer.emit(OutputUsed(None, meaning.layer, as_logits))

    def _threshold(self, operation: Operation) -> None:
        if not operation.out.from_model:
            return
        rounds = operation.name == "round"
        if rounds and (operation.kwargs.get("decimals") or any(operation.args[1:2])):
            return
        operation.out.meaning = Meaning("decision")
        side = 0 if rounds or operation.origins[0].meaning else 1
        meaning = operation.origins[side].meaning
        if not meaning or meaning.kind != "raw":
            return
        site = self._tracer.site()
        threshold = None if rounds else scalar_of(operation.args[1 - side])
        logits = as_float64(operation.args[side])
        if logits is None or (not rounds and (threshold is None or operation.origins[1 - side].from_model)):
            return
        if threshold is None:
            operation.out.add(RoundedOutput(meaning.layer, site=site))
            differently = logits.round() != logits.sigmoid().round()
        else:
            differently = (logits > threshold) != (logits.sigmoid() > threshold)
        self._tracer.emit(
            OutputThresholded(site, meaning.layer, threshold, logits.numel(), int(differently.sum()))
        )

    def _argmax(self, operation: Operation) -> None:
        axes = (*operation.args[1:2], operation.kwargs.get("dim"), operation.kwargs.get("axis"))
        shape = shape_of(operation.args[0])
        if all(axis is None for axis in axes) and len(shape) >= 2 and shape[0] > 1 and max(shape[1:]) > 1:
            operation.out.meaning = Meaning("flat-argmax", self._tracer.site(), shape=shape)
        elif operation.out.from_model:
            operation.out.meaning = Meaning("classes")

    @staticmethod
    def _sign(operation: Operation) -> None:
        operation.out.meaning = Meaning("sign")

    def _excuse_quantisation(self, graph: LossGraph) -> None:
        """An output that is rounded on its way to the loss is a code, not a prediction."""
        for rounded in (mark for root in graph.roots for mark in origin_of(root).all(RoundedOutput)):
            self._tracer.emit(OutputUsed(None, rounded.layer, as_logits=False))

    def _report_twice(self, graph: LossGraph) -> None:
        for twice in (mark for root in graph.roots for mark in origin_of(root).all(Twice)):
            self._tracer.emit(ActivatedTwice(twice.site, twice.first.kind, twice.first.site, twice.second))
