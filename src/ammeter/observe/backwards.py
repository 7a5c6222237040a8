"""Sees each backward pass: the graph that it covers, and the gradients that it leaves."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from ammeter.base.sites import Site
from ammeter.base.torch_private.interception import ENGINE_ENTRY
from ammeter.base.torch_private.observing import graph_task_id, node_number
from ammeter.observe.autocasting import AutocastTracker
from ammeter.observe.events import BackwardStarted, LossComputed, LossDifferentiated
from ammeter.observe.finiteness import SCALE_TOO_LARGE
from ammeter.observe.gradients import GradientLedger
from ammeter.observe.provenance import Compared, LossValue, Origin, join, origin_of, own_origin, set_origin
from ammeter.observe.records import Backward, Forward, Mark
from ammeter.observe.scaled_values import ScaledGradient, ScaledLoss, mark_declared_scales
from ammeter.observe.tracer import FunctionCall, LossGraph, Tracer
from ammeter.observe.values import is_finite, is_measurable, tensors_in

LOSS_FUNCTIONS = [
    name
    for name in dir(torch.nn.functional)
    if name.endswith("_loss") or "cross_entropy" in name or name == "kl_div"
]


def walk_graph(roots: Iterable[torch.Tensor]) -> tuple[list[torch.Tensor], list[Any]]:
    """The leaf tensors that `roots` depend on, and the nodes between."""
    leaves = [root for root in roots if root.grad_fn is None and root.requires_grad]
    pending = [root.grad_fn for root in roots if root.grad_fn is not None]
    seen, nodes = set(pending), []
    while pending:
        node = pending.pop()
        children = node.next_functions
        if not children and isinstance(leaf := getattr(node, "variable", None), torch.Tensor):
            leaves.append(leaf)
            continue
        nodes.append(node)
        for child, _ in children:
            if child is not None and child not in seen:
                seen.add(child)
                pending.append(child)
    return leaves, nodes


class BackwardTracker:
    def __init__(self, tracer: Tracer, ledger: GradientLedger, autocast: AutocastTracker) -> None:
        self._tracer, self._ledger, self._autocast = tracer, ledger, autocast
        self._leaves: list[torch.Tensor] = []
        self._loss_nodes: dict[int, Site | None] = {}
        tracer.wrap(torch.autograd, ENGINE_ENTRY, self._run)
        tracer.on_functions(LOSS_FUNCTIONS, self._note_loss)

    def _note_loss(self, call: FunctionCall) -> None:
        loss, site = call.result, self._tracer.site()
        if not isinstance(loss, torch.Tensor) or not origin_of(loss).from_model:
            return
        own_origin(loss).add(LossValue(site=site), Compared(site=site))
        if loss.grad_fn is not None:
            self._loss_nodes[node_number(loss.grad_fn)] = site
            if len(self._loss_nodes) > 256:
                del self._loss_nodes[next(iter(self._loss_nodes))]
            self._tracer.emit(LossComputed(site, call.name))

    def _run(self, original: Callable[..., Any], outputs: Any, /, *args: Any, **kwargs: Any) -> Any:
        tracer = self._tracer
        roots = list(tensors_in(outputs))
        seeds = list(tensors_in(args[:1] or kwargs.get("grad_tensors")))
        only = list(tensors_in(args[3:4] or kwargs.get("inputs")))
        if not kwargs.get("accumulate_grad"):
            gradients = original(outputs, *args, **kwargs)
            tracer.look(self._mark_returned, [*roots, *seeds], gradients)
            return gradients
        if graph_task_id() >= 0:  # reentrant checkpointing: part of the pass that is running
            self._leaves += (
                tracer.look(lambda: [t for t in walk_graph(roots)[0] if id(t) in tracer.holders]) or []
            )
            return original(outputs, *args, **kwargs)
        backward = tracer.backward = tracer.look(self._start, roots, seeds, only)
        try:
            result = original(outputs, *args, **kwargs)
            if backward:
                tracer.look(self._finish, backward)
            return result
        finally:
            tracer.backward, self._leaves = None, []

    def _start(
        self, roots: list[torch.Tensor], seeds: list[torch.Tensor], only: list[torch.Tensor]
    ) -> Backward:
        tracer = self._tracer
        origin = _joint_origin([*roots, *seeds])
        leaves, nodes = walk_graph(roots)
        self._leaves = only or leaves
        backward = Backward(
            tracer.steps, _scale_of(origin), tuple(origin.all(Forward)), tracer.source, site=tracer.site()
        )
        backward.parameters = frozenset(map(id, self._leaves))
        numbers = {node_number(node): node for node in nodes}
        self._cover_losses(nodes)
        unscaled_at = self._ledger.before_backward(self._leaves)
        tracer.emit(LossGraph(backward, roots, leaves, numbers[min(numbers)] if numbers else None))
        tracer.emit(BackwardStarted(backward.site, backward, self._autocast.region, unscaled_at))
        return backward

    def _cover_losses(self, nodes: list[Any]) -> None:
        for number in self._loss_nodes.keys() & map(node_number, nodes):
            self._tracer.emit(LossDifferentiated(self._loss_nodes.pop(number)))

    def _finish(self, backward: Backward) -> None:
        leaves = [leaf for leaf in self._leaves if leaf.is_leaf]
        backward.parameters = frozenset(map(id, leaves))
        marks: list[Mark] = [backward]
        if backward.scale is not None:
            marks.append(ScaledGradient(backward.scale, site=backward.site))
        shared = frozenset(marks)
        for leaf in leaves:
            if leaf.grad is not None:
                set_origin(leaf.grad, Origin(shared))
        self._ledger.after_backward(backward, leaves)

    def _mark_returned(self, inputs: list[torch.Tensor], gradients: Any) -> None:
        """autograd.grad's results depend on the model as its outputs do, and are scaled if they were."""
        self._cover_losses(walk_graph(inputs)[1])
        origin = _joint_origin(inputs)
        marks: list[Mark] = [*origin.all(Forward)]
        if (scale := _scale_of(origin)) is not None:
            marks.append(ScaledGradient(scale, site=self._tracer.site()))
        for gradient in tensors_in(gradients):
            set_origin(gradient, Origin(frozenset(marks)))
            if not gradient.requires_grad:
                own_origin(gradient).drop(Forward)
            if scale is not None and is_measurable(gradient) and not is_finite(gradient.detach()):
                own_origin(gradient).non_finite = SCALE_TOO_LARGE


def _joint_origin(tensors: Sequence[torch.Tensor]) -> Origin:
    mark_declared_scales()
    origin = Origin()
    for tensor in tensors:
        origin.marks = join(origin.marks, origin_of(tensor).marks)
    return origin


def _scale_of(origin: Origin) -> float | None:
    scaled = origin.newest(ScaledLoss) or origin.newest(ScaledGradient)
    return scaled.scale if scaled else None
