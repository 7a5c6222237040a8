"""Finds parameters that keep getting gradients and never change."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import ref

import torch
from torch import nn

from ammeter.observe.events import UnheldWeights, WeightsLeftOut
from ammeter.observe.forwards import ForwardTracker
from ammeter.observe.optimizers import Stepped
from ammeter.observe.tracer import LossGraph, Tracer
from ammeter.observe.values import checksum_of, is_measurable


@dataclass
class _Candidate:
    parameter: "ref[torch.Tensor]"
    checksum: float | None = None
    has_changed: bool = False


class LeftOutTracker:
    def __init__(self, tracer: Tracer, forwards: ForwardTracker) -> None:
        self._tracer, self._forwards = tracer, forwards
        self._candidates: dict[int, _Candidate] = {}
        self._loaded: set[int] = set()
        tracer.subscribe(LossGraph, self._note_leaves)
        tracer.subscribe(Stepped, self._inspect)
        tracer.wrap(nn.Module, "load_state_dict", self._load)

    def _load(self, original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        result = original(module, *args, **kwargs)
        missing = set(getattr(result, "missing_keys", ()))
        self._loaded.update(id(p) for name, p in module.named_parameters() if name not in missing)
        return result

    def _note_leaves(self, graph: LossGraph) -> None:
        for leaf in graph.leaves:
            holder = self._tracer.holders.get(id(leaf))
            if isinstance(leaf, nn.Parameter) and (holder is None or not holder.steps):
                known = self._candidates.get(id(leaf))
                if known is None or known.parameter() is not leaf:
                    self._candidates[id(leaf)] = _Candidate(ref(leaf))

    def _inspect(self, stepped: Stepped) -> None:
        if stepped.event.skipped:
            return
        idle: dict[int, torch.Tensor] = {}
        for key, candidate in list(self._candidates.items()):
            parameter, holder = candidate.parameter(), self._tracer.holders.get(key)
            if parameter is None or (holder and holder.steps):
                del self._candidates[key]
            elif not candidate.has_changed and parameter.grad is not None and is_measurable(parameter):
                checksum = checksum_of(parameter)
                candidate.has_changed = candidate.checksum not in (None, checksum)
                candidate.checksum = checksum
                if not candidate.has_changed:
                    idle[key] = parameter
        self._tracer.emit(WeightsLeftOut(stepped.event.site, stepped.event.optimizer, self._describe(idle)))

    def _describe(self, idle: dict[int, torch.Tensor]) -> tuple[UnheldWeights, ...]:
        if not idle:
            return ()
        owners: dict[int, tuple[str, bool]] = {}
        for module, model in list(self._forwards.models.items()):
            for name, owned in module.named_parameters():
                layer = module.get_submodule(name.rpartition(".")[0])
                owners.setdefault(id(owned), (f"{model.name}.{name}", not layer.training))
        weights = []
        for key, parameter in idle.items():
            name, in_eval_mode = owners.get(key, (f"a parameter of shape {list(parameter.shape)}", False))
            looks_frozen = in_eval_mode or key in self._loaded
            weights.append(
                UnheldWeights(name, parameter.numel(), looks_frozen, self._tracer.holders.get(key))
            )
        return tuple(weights)
