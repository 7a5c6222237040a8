"""Follows the terms that are added up into a loss, and finds those that can give no gradient."""

from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import torch

from ammeter.base.sites import Site
from ammeter.observe.backwards import walk_graph
from ammeter.observe.events import DeadTermInLoss, LossDisconnected
from ammeter.observe.provenance import Cut, Origin, origin_of
from ammeter.observe.readouts import ReadoutTracker
from ammeter.observe.records import Forward
from ammeter.observe.tracer import LossGraph, Operation, Tracer
from ammeter.observe.values import scalar_of, size_of

_MOST_REMEMBERED = 64
_serials = count()


@dataclass(frozen=True)
class _Dead:
    site: Site | None
    cut: Cut | None
    value: float
    sources: frozenset[object]


@dataclass(frozen=True)
class _Terms:
    """Belongs to a value with one element, or to a stack of them."""

    sources: frozenset[object]  # the scalars and cut values behind its terms, the dead ones aside
    dead: tuple[_Dead, ...] = ()


def _sources(origin: Origin) -> frozenset[object]:
    if origin.terms is None:
        if not origin.marks:
            return frozenset()
        own: list[object] = [next(_serials)] if origin.from_model else []
        origin.terms = _Terms(frozenset([*own, *origin.all(Cut)]))
    sources: frozenset[object] = origin.terms.sources
    return sources


def _hangs_on_model(origin: Origin) -> bool:
    return any(cut.inferred or origin.is_live for cut in origin.all(Cut))


def _bounded(sources: frozenset[object], dead: tuple[_Dead, ...]) -> _Terms:
    if len(sources) > _MOST_REMEMBERED:  # a running total, not a loss
        return _Terms(frozenset([next(_serials)]))
    return _Terms(sources, dead[-8:])


class LossTermTracker:
    def __init__(self, tracer: Tracer, readouts: ReadoutTracker) -> None:
        self._tracer, self._readouts = tracer, readouts
        self._overwritten: float | None = None
        tracer.on_operations(["before add_"], self._note_operand)
        tracer.on_operations(["add", "sub", "rsub"], self._add)
        tracer.on_operations(["stack", "cat"], self._stack)
        tracer.on_operations(["mul", "div", "neg", "sum", "mean", "_to_copy", "clone"], self._scale)
        tracer.subscribe(LossGraph, self._report)

    def _note_operand(self, operation: Operation) -> None:
        first = operation.args[0]
        self._overwritten = scalar_of(first) if first.numel() == 1 and not first.requires_grad else None

    def _add(self, operation: Operation) -> None:
        if (
            isinstance(operation.result, torch.Tensor)
            and operation.result.numel() == 1
            and operation.out.marks
        ):
            self._join(operation, list(zip(operation.args[:2], operation.origins[:2], strict=True)))

    def _stack(self, operation: Operation) -> None:
        parts = operation.args[0]
        if operation.out.differentiable and len(parts) <= 32 and all(size_of(part) == 1 for part in parts):
            self._join(operation, [(part, origin_of(part)) for part in parts])

    def _join(self, operation: Operation, operands: list[tuple[Any, Origin]]) -> None:
        sources: frozenset[object] = frozenset()
        dead: tuple[_Dead, ...] = ()
        for value, origin in operands:
            term = self._dead_term(operation, value, origin) if operation.out.differentiable else None
            if term:
                dead += (term,)
            else:
                sources |= _sources(origin)
                dead += origin.terms.dead if origin.terms else ()
        operation.out.terms = _bounded(sources, dead)

    def _dead_term(self, operation: Operation, value: Any, origin: Origin) -> _Dead | None:
        cut = origin.newest(Cut)
        if not isinstance(value, torch.Tensor):
            cut = self._readouts.escape
            if cut is None or not isinstance(value, float):
                return None
        elif value.requires_grad:
            if not (cut and _hangs_on_model(origin)) or self._reaches_weights(value):
                return None
        elif not _hangs_on_model(origin):
            return None
        overwritten = operation.in_place and value is operation.args[0]
        size = self._overwritten if overwritten else scalar_of(value)
        if not size:
            return None
        if cut and cut.inferred and origin.is_live:
            cut = replace(cut, inferred=False)
        return _Dead(self._tracer.site(), cut, size, _sources(origin) | {origin.cut or cut})

    def _reaches_weights(self, term: torch.Tensor) -> bool:
        """False for a detached value that was given requires_grad again."""
        return any(
            self._is_weight(leaf) or not _hangs_on_model(origin_of(leaf)) for leaf in walk_graph([term])[0]
        )

    def _is_weight(self, leaf: torch.Tensor) -> bool:
        return isinstance(leaf, torch.nn.Parameter) or id(leaf) in self._tracer.holders

    @staticmethod
    def _scale(operation: Operation) -> None:
        if not isinstance(operation.result, torch.Tensor) or not operation.out.marks:
            return
        operands = list(zip(operation.args[:2], operation.origins[:2], strict=True))
        known = [(value, origin) for value, origin in operands if origin.terms or size_of(value) == 1]
        if operation.result.numel() > 32 or not known or not any(origin.marks for _, origin in known):
            return
        if operation.name in ("sum", "mean") and not operation.origins[0].terms:
            return
        sources = frozenset().union(*(_sources(origin) for _, origin in known))
        # A product of two values with gradients, or a quotient by one, gives every term a part in them.
        with_gradient = [origin for value, origin in operands if getattr(value, "requires_grad", False)]
        is_linear = len(with_gradient) == 1 and (
            operation.name != "div" or with_gradient[0] is operands[0][1]
        )
        dead = with_gradient[0].terms.dead if is_linear and with_gradient[0].terms else ()
        operation.out.terms = _bounded(sources, dead)

    def _report(self, graph: LossGraph) -> None:
        for root in graph.roots:
            origin = origin_of(root)
            terms: _Terms | None = origin.terms
            for dead in terms.dead if terms else ():
                # A value that also feeds a live term is a stabiliser, a baseline or an entropy.
                if terms and not dead.sources & terms.sources:
                    loss = (scalar_of(root) or 0.0) / (graph.backward.scale or 1.0)
                    cut_at, inferred = (dead.cut.site, dead.cut.inferred) if dead.cut else (None, False)
                    self._tracer.emit(DeadTermInLoss(dead.site, cut_at, dead.value, loss, inferred))
            self._report_disconnected(graph, origin)

    def _report_disconnected(self, graph: LossGraph, origin: Origin) -> None:
        cut = origin.newest(Cut)
        reached = frozenset(map(id, graph.leaves))
        live = [forward for forward in origin.all(Forward) if forward.is_live and forward.model.parameters]
        missed = tuple({f.model for f in live if f.model.parameters.isdisjoint(reached)})
        if missed or (cut and cut.inferred and not graph.leaves):
            self._tracer.emit(LossDisconnected(graph.backward.site, cut.site if cut else None, missed))
