"""The ledger of what each parameter's gradient holds: which backward passes, and whether a step used it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from weakref import ref

import torch

from ammeter.base.sites import Site
from ammeter.observe.events import GradientsDiscarded
from ammeter.observe.provenance import storage_of
from ammeter.observe.records import Backward, Optimizer
from ammeter.observe.tracer import FunctionCall, Operation, Tracer
from ammeter.observe.values import is_dense, norms_of, tensors_in

_REMEMBERED_PASSES = 4
# Any of these on a gradient shows that the script has a use for it.
_READS = (
    "sign sgn clone _to_copy mul div add sub neg abs pow cat stack sum mean copy linalg_vector_norm "
    "_foreach_norm _foreach_add _foreach_mul _foreach_copy addcmul lerp mm dot"
).split()


@dataclass(eq=False)
class Entry:
    parameter: "ref[torch.Tensor]"
    fresh: list[Backward] = field(default_factory=list)  # passes that no step has used yet
    stepped_at: Site | None = None
    stepped_by: Optimizer | None = None  # set while the gradient still holds what a step has used
    norm_after_step: float = 0.0
    carried_over: bool = False
    unscaled_at: Site | None = None


def _same(a: float, b: float) -> bool:
    return a == b or (math.isnan(a) and math.isnan(b))


class GradientLedger:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._entries: dict[int, Entry] = {}
        self._by_address: dict[int, int] = {}
        tracer.on_functions(["__set__", "__delete__", "__set__ grad", "__delete__ grad"], self._assigned)
        tracer.on_functions(["zero_", "_foreach_zero_"], self._zeroed)
        tracer.on_operations(_READS, self._note_read)

    def entries(self, parameters: Iterable[torch.Tensor]) -> list[tuple[torch.Tensor, Entry]]:
        """Those of `parameters` whose gradient this ledger can account for."""
        pairs = [(parameter, self._entries.get(id(parameter))) for parameter in parameters]
        return [(p, e) for p, e in pairs if e and e.parameter() is p and p.grad is not None]

    def sources(self, parameters: Iterable[torch.Tensor]) -> tuple[Backward, ...]:
        passes = {backward for _, entry in self.entries(parameters) for backward in entry.fresh}
        return tuple(sorted(passes, key=lambda backward: backward.serial))

    def untouched_since_step(self, parameters: Iterable[torch.Tensor]) -> list[Entry]:
        """Entries whose gradient is, by its value, still the nonzero one that a step used."""
        pairs = [(p, e) for p, e in self.entries(parameters) if e.stepped_by and not e.fresh]
        norms = norms_of([p.grad for p, _ in pairs if p.grad is not None])
        return [
            e for (_, e), norm in zip(pairs, norms, strict=True) if norm and _same(norm, e.norm_after_step)
        ]

    def before_backward(self, leaves: Sequence[torch.Tensor]) -> Site | None:
        """Returns where the gradients about to be added to were unscaled, if they were."""
        for leaf in leaves:
            if leaf.grad is None:
                self._entries.pop(id(leaf), None)
        for entry in self.untouched_since_step(leaves):
            entry.carried_over = True
        return next((e.unscaled_at for _, e in self.entries(leaves) if e.unscaled_at and e.fresh), None)

    def after_backward(self, backward: Backward, leaves: Sequence[torch.Tensor]) -> None:
        for key in [key for key, entry in self._entries.items() if entry.parameter() is None]:
            del self._entries[key]
        for leaf in leaves:
            if leaf.grad is None:
                continue
            entry = self._entries.get(id(leaf))
            if entry is None or entry.parameter() is not leaf:
                entry = self._entries[id(leaf)] = Entry(ref(leaf))
            if backward not in entry.fresh:
                entry.fresh.append(backward)
                del entry.fresh[1:-_REMEMBERED_PASSES]
        self._by_address = {}

    def after_step(self, optimizer: Optimizer, site: Site | None, norms: dict[int, float]) -> None:
        for key, norm in norms.items():
            if entry := self._entries.get(key):
                for backward in entry.fresh:
                    backward.used = True
                    backward.stepped_by.add(optimizer)
                self._entries[key] = Entry(entry.parameter, [], site, optimizer, norm)

    def _assigned(self, call: FunctionCall) -> None:
        if not call.name.endswith(" grad"):
            return
        if call.argument(1, "value") is None:
            self._clear(id(call.args[0]))
        elif entry := self._entries.get(id(call.args[0])):
            # The script computes this gradient itself, or has rescaled it: either way it is a new one.
            entry.stepped_by, entry.carried_over = None, False

    def _zeroed(self, call: FunctionCall) -> None:
        if not self._by_address:
            for key, entry in self._entries.items():
                parameter = entry.parameter()
                if parameter is not None and parameter.grad is not None:
                    self._by_address[_address(parameter.grad)] = key
        for tensor in tensors_in(call.args):
            self._clear(self._by_address.get(_address(tensor), 0))

    def _clear(self, key: int) -> None:
        entry = self._entries.pop(key, None)
        for backward in entry.fresh if entry else ():
            still_held = any(backward in e.fresh for p in backward.parameters if (e := self._entries.get(p)))
            if not backward.used and not still_held and not backward.first_non_finite:
                backward.used = True
                self._tracer.emit(GradientsDiscarded(self._tracer.site(), backward))

    @staticmethod
    def _note_read(operation: Operation) -> None:
        for mark in operation.out.marks:
            if type(mark) is Backward:
                mark.used = True


def _address(tensor: torch.Tensor) -> int:
    return tensor.data_ptr() if is_dense(tensor) else id(storage_of(tensor) or tensor)
