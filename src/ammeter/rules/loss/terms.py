"""Follows the terms that are added up into a loss, and finds those that can give no gradient."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from ammeter.base.deferred import torch
from ammeter.base.sites import Site
from ammeter.dataflow.subscriptions import BEFORE_ADDING, Operation, on_operations
from ammeter.dataflow.tags import Cut, Origin, origin_of
from ammeter.dataflow.values import scalar_of, size_of, walk_graph
from ammeter.loop.records import Differentiation, from_model, is_live
from ammeter.loop.tracker import Tracker

_MOST_REMEMBERED = 64
_serials = count()


@dataclass(frozen=True)
class DeadTerm:
    site: Site | None
    cut: Cut | None
    value: float
    sources: frozenset[object]


@dataclass(frozen=True)
class _Terms:
    """Belongs to a value with one element, or to a stack of them."""

    sources: frozenset[object]  # the scalars and cut values behind its terms, the dead ones aside
    dead: tuple[DeadTerm, ...] = ()


def _sources(origin: Origin) -> frozenset[object]:
    terms = origin[_Terms]
    if terms is None:
        if not origin.tags:
            return frozenset()
        own: list[object] = [next(_serials)] if from_model(origin) else []
        terms = origin[_Terms] = _Terms(frozenset([*own, *origin.all(Cut)]))
    return terms.sources


def _dead(origin: Origin) -> tuple[DeadTerm, ...]:
    terms = origin[_Terms]
    return terms.dead if terms else ()


def _hangs_on_model(origin: Origin) -> bool:
    return any(cut.inferred or is_live(origin) for cut in origin.all(Cut))


def _bounded(sources: frozenset[object], dead: tuple[DeadTerm, ...]) -> _Terms:
    if len(sources) > _MOST_REMEMBERED:  # a running total, not a loss
        return _Terms(frozenset([next(_serials)]))
    return _Terms(sources, dead[-8:])


class Terms(Tracker):
    def start(self) -> None:
        self._overwritten: float | None = None

    @staticmethod
    def dead_in(loss: torch.Tensor) -> list[DeadTerm]:
        """A value that also feeds a live term is a stabiliser, a baseline or an entropy, and is left out."""
        terms = origin_of(loss)[_Terms]
        return [dead for dead in terms.dead if not dead.sources & terms.sources] if terms else []

    @on_operations(BEFORE_ADDING)
    def _note_operand(self, operation: Operation) -> None:
        first = operation.args[0]
        self._overwritten = scalar_of(first) if first.numel() == 1 and not first.requires_grad else None

    @on_operations("add sub rsub")
    def _add(self, operation: Operation) -> None:
        if (
            isinstance(operation.result, torch.Tensor)
            and operation.result.numel() == 1
            and operation.out.tags
        ):
            self._join(operation, list(zip(operation.args[:2], operation.origins[:2], strict=True)))

    @on_operations("stack cat")
    def _stack(self, operation: Operation) -> None:
        parts = operation.args[0]
        if operation.out.differentiable and len(parts) <= 32 and all(size_of(part) == 1 for part in parts):
            self._join(operation, [(part, origin_of(part)) for part in parts])

    def _join(self, operation: Operation, operands: list[tuple[Any, Origin]]) -> None:
        sources: frozenset[object] = frozenset()
        dead: tuple[DeadTerm, ...] = ()
        for value, origin in operands:
            term = self._dead_term(operation, value, origin) if operation.out.differentiable else None
            if term:
                dead += (term,)
            else:
                sources |= _sources(origin)
                dead += _dead(origin)
        operation.out[_Terms] = _bounded(sources, dead)

    def _dead_term(self, operation: Operation, value: Any, origin: Origin) -> DeadTerm | None:
        cut = origin.newest(Cut)
        if not isinstance(value, torch.Tensor):
            cut = self.loop.readouts.escape
            if cut is None or not isinstance(value, float):
                return None
        elif value.requires_grad:
            if not (cut and _hangs_on_model(origin)) or self._reaches_weights(value):
                return None
        elif not _hangs_on_model(origin):
            slope = origin.newest(Differentiation)
            if slope is None or not any(forward.is_live for forward in slope.forwards):
                return None
            cut = Cut(site=slope.site)  # by `autograd.grad` without `create_graph`
        overwritten = operation.in_place and value is operation.args[0]
        size = self._overwritten if overwritten else scalar_of(value)
        if not size:
            return None
        if cut and cut.inferred and is_live(origin):
            cut = replace(cut, inferred=False)
        return DeadTerm(self.site(), cut, size, _sources(origin) | {origin[Cut] or cut})

    def _reaches_weights(self, term: torch.Tensor) -> bool:
        """False for a detached value that was given requires_grad again."""
        return any(
            self.loop.weights.is_weight(leaf) or not _hangs_on_model(origin_of(leaf))
            for leaf in walk_graph([term])[0]
        )

    @on_operations("mul div neg sum mean _to_copy clone")
    def _scale(self, operation: Operation) -> None:
        if not isinstance(operation.result, torch.Tensor) or not operation.out.tags:
            return
        operands = list(zip(operation.args[:2], operation.origins[:2], strict=True))
        known = [(value, origin) for value, origin in operands if origin[_Terms] or size_of(value) == 1]
        if operation.result.numel() > 32 or not known or not any(origin.tags for _, origin in known):
            return
        if operation.name in ("sum", "mean") and not operation.origins[0][_Terms]:
            return
        sources = frozenset().union(*(_sources(origin) for _, origin in known))
        # A product of two values with gradients, or a quotient by one, gives every term a part in them.
        with_gradient = [origin for value, origin in operands if getattr(value, "requires_grad", False)]
        is_linear = len(with_gradient) == 1 and (
            operation.name != "div" or with_gradient[0] is operands[0][1]
        )
        dead = _dead(with_gradient[0]) if is_linear else ()
        operation.out[_Terms] = _bounded(sources, dead)
