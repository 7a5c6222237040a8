"""Samples the weights after optimizer steps, so that ranks can be compared."""

from collections.abc import Callable
from typing import Any
from weakref import ref

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ammeter.observe.events import ForwardRan, OptimizerStep, ReplicaGroupMade, WeightsSampled
from ammeter.observe.loaders import world_size
from ammeter.observe.optimizers import Stepped, is_sampled
from ammeter.observe.tracer import Tracer
from ammeter.observe.values import checksum_of, is_measurable

_EVERY_STEP_UP_TO = 40
_SAMPLED_TENSORS = 16


class ReplicaTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._groups: dict[int, tuple[int, ...]] = {}  # by parameter identity
        self._pending: list[tuple[OptimizerStep, list[ref[torch.Tensor]]]] = []
        tracer.wrap(DistributedDataParallel, "__init__", self._construct)
        tracer.subscribe(Stepped, self._note_step)
        # Not at the step itself: a script may average or broadcast its weights just after.
        tracer.subscribe(ForwardRan, self._sample)

    def _construct(self, original: Callable[..., None], wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
        original(wrapper, *args, **kwargs)
        self._tracer.look(self._note_group, wrapper)

    def _note_group(self, wrapper: Any) -> None:
        ranks = tuple(dist.get_process_group_ranks(wrapper.process_group))
        for name, parameter in wrapper.module.named_parameters():
            self._groups[id(parameter)] = () if name in wrapper.parameters_to_ignore else ranks
        self._tracer.emit(ReplicaGroupMade(self._tracer.site(), ranks))

    def _note_step(self, stepped: Stepped) -> None:
        steps = stepped.event.optimizer.steps
        if world_size() > 1 and (steps <= _EVERY_STEP_UP_TO or is_sampled(steps)):
            self._pending = [
                pair for pair in self._pending if pair[0].optimizer is not stepped.event.optimizer
            ]
            self._pending.append((stepped.event, [ref(parameter) for parameter in stepped.parameters]))

    def _sample(self, event: ForwardRan) -> None:
        pending, self._pending = self._pending, []
        for step, references in pending:
            by_group: dict[tuple[int, ...] | None, list[torch.Tensor]] = {}
            for parameter in (reference() for reference in references):
                if type(parameter) is torch.nn.Parameter and is_measurable(parameter):
                    by_group.setdefault(self._groups.get(id(parameter)), []).append(parameter.detach())
            by_group.pop((), None)
            for ranks, weights in by_group.items():
                count = sum(weight.numel() for weight in weights)
                checksum = sum(checksum_of(weight) or 0.0 for weight in weights)
                chosen = weights[:: len(weights) // _SAMPLED_TENSORS + 1]
                sample = tuple(value for w in chosen for value in w.reshape(-1)[:4].nan_to_num().tolist())
                self._tracer.emit(WeightsSampled(step.site, step.optimizer, ranks, count, checksum, sample))
