"""Takes `weight -= rate * weight.grad`, in a loop with no optimizer, for an optimizer's step."""

from typing import Any
from weakref import WeakValueDictionary

import torch

from ammeter.observe.optimizers import OptimizerTracker
from ammeter.observe.records import Backward, Optimizer
from ammeter.observe.tracer import LossGraph, Operation, Tracer


class _ByHand:
    """As much of an optimizer as the other trackers read."""

    def __init__(self) -> None:
        self.weights: WeakValueDictionary[int, torch.Tensor] = WeakValueDictionary()

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.weights.values())}]


class HandUpdateTracker:
    def __init__(self, tracer: Tracer, optimizers: OptimizerTracker) -> None:
        self._tracer, self._optimizers = tracer, optimizers
        self._optimizer = _ByHand()
        self._record: Optimizer | None = None
        tracer.subscribe(LossGraph, self._note_leaves)
        tracer.on_operations(["add", "sub", "addcdiv", "addcmul"], self._update)

    def _note_leaves(self, graph: LossGraph) -> None:
        if self._is_the_only_optimizer():
            self._optimizer.weights.update(
                (id(p), p) for p in graph.leaves if isinstance(p, torch.nn.Parameter)
            )

    def _is_the_only_optimizer(self) -> bool:
        return all(holder is self._record for holder in self._tracer.holders.values())

    def _update(self, operation: Operation) -> None:
        if not operation.in_place or operation.origins[0].weight not in self._optimizer.weights:
            return
        backward = operation.out.newest(Backward)
        # The first weight that moves stands for all: scripts often clear each gradient as they go.
        if backward and self._record not in backward.stepped_by and self._is_the_only_optimizer():
            self._record = self._optimizers.note_update_by_hand(self._optimizer)
            backward.stepped_by.add(self._record)
