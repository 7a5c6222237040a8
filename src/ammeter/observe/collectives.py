"""Sees each collective, DDP's own included, and what it carries."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
import torch.distributed as dist

from ammeter.base.torch_private.observing import Future, graph_task_id, process_group_of, schema_of
from ammeter.observe.events import Collective
from ammeter.observe.lockstep import Call, Lockstep
from ammeter.observe.provenance import Measured, Origin, Reduced, join, origin_of, own_origin
from ammeter.observe.records import Backward, Forward
from ammeter.observe.tracer import Tracer
from ammeter.observe.values import dtype_name, tensors_in

_POINT_TO_POINT = ("send", "recv", "recv_any_source")
_NAMES = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "allgather_base": "all_gather_into_tensor",
    "reduce_scatter_base": "reduce_scatter_tensor",
    "alltoall": "all_to_all",
    "alltoall_base": "all_to_all_single",
}
_SAME_SIZE_ON_EVERY_RANK = (
    "all_reduce",
    "broadcast",
    "reduce",
    "all_gather_into_tensor",
    "reduce_scatter_tensor",
)
_Cargo = Literal["gradients", "weights", "activations", "figures", "unknown", "nothing"]


class CollectiveTracker:
    def __init__(self, tracer: Tracer, lockstep: Lockstep | None) -> None:
        self._tracer, self._lockstep = tracer, lockstep
        tracer.before_collective = self._before
        for name in ("then", "add_done_callback"):
            tracer.wrap(Future, name, self._chain)

    def _chain(self, original: Callable[..., Any], future: Any, callback: Callable[[Any], Any]) -> Any:
        """A callback runs on this thread or on one that is not watched, so ranks cannot meet inside one."""

        def apart(done: Any) -> Any:
            thread = self._tracer.thread
            outer, thread.calling_back = thread.calling_back, True
            try:
                return callback(done)
            finally:
                thread.calling_back = outer

        return original(future, apart)

    def _before(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        call = self._tracer.look(self._describe, op, args, kwargs)
        if call and self._lockstep and not self._tracer.thread.calling_back:
            self._lockstep.meet(call)

    def _describe(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Call | None:
        schema = schema_of(op)
        named = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
        if "process_group" not in named:
            return None
        name = schema.name.partition("::")[2].strip("_")
        name = _NAMES.get(name, name)
        group = process_group_of(named["process_group"])
        try:
            ranks = tuple(dist.get_process_group_ranks(group))
        except (KeyError, ValueError):  # a group that torch.distributed did not make
            return None
        sent = [t for key, value in named.items() if not key.startswith("output") for t in tensors_in(value)]
        received = [t for key, value in named.items() if key.startswith("output") for t in tensors_in(value)]
        self._announce(name, ranks, sent, received or sent)
        if name in _POINT_TO_POINT:
            if self._lockstep:
                self._lockstep.uses_point_to_point = True
            return None
        what = name
        if name in _SAME_SIZE_ON_EVERY_RANK and sent and not sent[0].is_sparse:
            count = sum(tensor.numel() for tensor in sent)
            what += f" of {count} {dtype_name(sent[0].dtype)} value{'s' * (count != 1)}"
        elif name == "all_gather":
            what += f" of sizes {[tensor.numel() for tensor in received]}"
        if "root_rank" in named:
            what += (
                f" {'from' if name in ('broadcast', 'scatter') else 'to'} rank {ranks[named['root_rank']]}"
            )
        purpose = "averaging gradients" if graph_task_id() >= 0 else ""
        return Call(group.group_name, ranks, what, purpose, bool(named.get("async_op", True)))

    def _announce(
        self, name: str, ranks: tuple[int, ...], sent: list[torch.Tensor], received: list[torch.Tensor]
    ) -> None:
        site, origin = self._tracer.site(), Origin()
        for tensor in sent:
            origin.marks = join(origin.marks, origin_of(tensor).marks)
        combines = "barrier" not in name and name not in ("broadcast", "scatter")
        if combines:
            reduced = Reduced(site=site)
            for tensor in received:
                if not origin_of(tensor).weight:
                    own_origin(tensor).add(reduced, *origin.marks)
        measured_at = frozenset(mark.site for mark in origin.all(Measured))
        whole = all(mark.covers_every_row for mark in origin.all(Measured))
        cargo = _cargo(name, sent, origin)
        if cargo == "activations":
            for forward in origin.all(Forward):
                forward.exchanged = True
        self._tracer.emit(
            Collective(site, name, ranks, cargo, combines, measured_at, whole, graph_task_id() >= 0)
        )


def _cargo(name: str, sent: list[torch.Tensor], origin: Origin) -> _Cargo:
    if "barrier" in name:
        return "nothing"
    if graph_task_id() >= 0 or origin.newest(Backward):
        return "gradients"
    if any(isinstance(tensor, torch.nn.Parameter) or origin_of(tensor).weight for tensor in sent):
        return "weights"
    if not origin.from_model:
        return "unknown"
    return "figures" if origin.newest(Measured) or sum(t.numel() for t in sent) <= 16 else "activations"
