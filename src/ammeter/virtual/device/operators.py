"""The dispatch mode: it passes places on from inputs to outputs, and runs each operator as the GPU would."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ammeter.base.errors import CannotImitate
from ammeter.base.torch_private import interception
from ammeter.base.torch_private.hollowing import is_tracing_with_fakes, run_by_parts
from ammeter.base.torch_private.interception import EagerDispatchMode, Operator, no_function_modes
from ammeter.base.torch_private.scripting import with_constants_restored
from ammeter.virtual.device import refusals
from ammeter.virtual.device.kernel_refusals import Check, check_for
from ammeter.virtual.device.machine import Machine
from ammeter.virtual.device.places import (
    HOST,
    UNSURE,
    mark,
    place_among,
    raw_mark,
    raw_place,
    tensors_in,
    thread,
    token,
)
from ammeter.virtual.device.randomness import Randomness
from ammeter.virtual.distributed import collectives, sync_batch_norm
from ammeter.virtual.memory.workspaces import after_operator, may_need_room
from ammeter.virtual.numerics.arithmetic import Arithmetic, Product, product_of
from ammeter.virtual.numerics.emulation import defers_to_subclass, emulating
from ammeter.virtual.numerics.missing_kernels import (
    WIDER_ON_CUDA,
    is_all_narrow,
    is_missing_16_bit_kernel,
    run_widened,
)
from ammeter.virtual.shapes.operators import ShapesPass

_Tensor = torch.Tensor
_CPU = torch.device("cpu")
_NO_TENSORS = frozenset({int, float, bool, type(None)})


@dataclass(frozen=True, slots=True)
class _Plan:
    """What is fixed about an operator, worked out once."""

    op: Operator  # held, so that its id stays its own
    call: Callable[..., Any]
    name: str
    takes_named_tensors: bool
    is_as_on_the_cpu: bool
    may_need_room: bool  # beyond its new results'
    only_aliases: bool
    is_composite: bool
    is_random: bool
    is_functional_collective: bool
    written: list[tuple[int, str]]
    product: Product | None
    check: Check | None


def _plan(op: Operator) -> _Plan:
    name = interception.name_of(op)
    is_composite = interception.is_composite(op)
    only_aliases = (op.is_view and name != "lift_fresh") or name in ("set_", "_local_scalar_dense")
    is_random = torch.Tag.nondeterministic_seeded in op.tags and "attention" not in name
    return _Plan(
        op=op,
        call=interception.kernel_of(op),
        name=name,
        takes_named_tensors=interception.takes_named_tensors(op),
        is_as_on_the_cpu=not (
            is_random
            or product_of(op)
            or name in {*sync_batch_norm.KERNELS, *collectives.KERNELS, *WIDER_ON_CUDA}
        ),
        may_need_room=may_need_room(name) or "out" in interception.argument_names(op),
        only_aliases=(only_aliases and not is_composite) or name.startswith(("prim::", "profiler::")),
        is_composite=is_composite,
        is_random=is_random,
        is_functional_collective=name.startswith(("_c10d_functional::", "_dtensor::"))
        and "wait" not in name
        and interception.has_kernel(op, "CompositeExplicitAutograd"),
        written=interception.written_arguments(op),
        product=product_of(op),
        check=check_for(name, is_random),
    )


_DRAW = _plan(torch.ops.aten.rand.generator)


class OperatorMode(EagerDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, machine: Machine, randomness: Randomness, shapes: ShapesPass | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._machine = machine
        self._arithmetic = Arithmetic(machine.gpu, machine.exact)
        self._randomness = randomness
        self._shapes = shapes
        self._plans: dict[int, _Plan] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and defers_to_subclass(types):
            return NotImplemented
        kwargs = kwargs or {}
        plan = self._plans.get(id(op))
        if plan is None:
            if interception.is_higher_order(op):
                return _run_whole(op, args, kwargs)
            plan = self._plans[id(op)] = _plan(op)
        try:
            with no_function_modes():
                if plan.only_aliases and not self._shapes:
                    return plan.call(*args, **kwargs)
                return self._dispatch(plan, args, kwargs)
        except RuntimeError as error:
            return self.__torch_dispatch__(op, (), with_constants_restored(op, args, error), kwargs)

    def _dispatch(self, plan: _Plan, args: Any, kwargs: dict[str, Any]) -> Any:
        machine, shapes = self._machine, self._shapes
        if shapes and plan.name == "_local_scalar_dense":
            return shapes.read(args[0])
        if plan.only_aliases or is_tracing_with_fakes():
            return plan.op(*args, **kwargs)
        if plan.is_composite or (shapes and plan.is_functional_collective):
            with interception.dispatch_mode_on(self):
                return (interception.decompose if plan.is_composite else run_by_parts)(plan.op, args, kwargs)
        places = _places_of_operands(plan, args, kwargs)
        place = _place_of_work(plan, places)
        if "device" in kwargs and kwargs["device"] != _CPU and getattr(kwargs["device"], "type", 0) == "cuda":
            # from TorchScript or C++
            place, kwargs = machine.index(kwargs["device"]), {**kwargs, "device": token(HOST)}
        if plan.check is not None and place >= 0:
            plan.check(machine.gpu, args, kwargs)
        if shapes:
            result = self._run_for_shapes(shapes, plan, place, args, kwargs)
        else:
            if plan.product is not None and machine.work.counts_flops:
                machine.work.count(plan.name, plan.product, args)
            result = self._run(plan, place, args, kwargs)
        if place == HOST:
            return result
        makes_nothing = plan.written and (result is None or (args and result is args[0]))
        if not plan.written and type(result) is _Tensor:
            raw_mark(result, place)
        elif not makes_nothing or UNSURE in places:
            _mark_results(plan, place, result, args, kwargs)
        if plan.may_need_room or machine.memory.listener:
            after_operator(machine.memory, plan.name, place, args, kwargs, result)
        return result

    def _run_for_shapes(
        self, shapes: ShapesPass, plan: _Plan, place: int, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        skipped = shapes.skipped
        result = shapes.run(plan.op, place, args, kwargs, partial(self._run, plan, place))
        if plan.is_random and shapes.skipped > skipped:  # the generator moves on, as after any draw
            self._run(_DRAW, place, ([1],), {"generator": kwargs.get("generator"), "device": token(HOST)})
        return result

    def _run(self, plan: _Plan, place: int, args: Any, kwargs: dict[str, Any]) -> Any:
        op = plan.op
        if place == HOST:
            return op(*args, **kwargs)
        try:
            if plan.is_as_on_the_cpu:
                return plan.call(*args, **kwargs)
            if (product := plan.product) is not None and not emulating.now:
                return self._arithmetic.run(op, product, args, kwargs)
            if plan.name in sync_batch_norm.KERNELS:
                return sync_batch_norm.KERNELS[plan.name](*args)
            if plan.name in collectives.KERNELS and place >= 0:
                return collectives.KERNELS[plan.name](op, *args)
            if plan.name in WIDER_ON_CUDA and place >= 0 and is_all_narrow(plan.name, args):
                return run_widened(op, plan.written, args, kwargs)
            if plan.is_random and place >= 0:
                return self._randomness.draw(place, op, args, kwargs)
            return op(*args, **kwargs)
        except RuntimeError as error:
            if is_missing_16_bit_kernel(error) and refusals.cuda_has_16_bit_kernel(plan.name):
                return run_widened(op, plan.written, args, kwargs)
            if plan.name == "histc" and not args[0].is_floating_point():  # CUDA's counts whole numbers too
                return op(args[0].double(), *args[1:], **kwargs).to(args[0].dtype)
            if "with arguments from the 'CPU' backend" in str(error):
                raise CannotImitate(
                    f"The script calls {op}, which has a kernel only for real GPUs."
                ) from error
            raise


def _run_whole(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """An operator that takes functions, such as flex attention, runs with the CPU's own arithmetic."""
    result = op(*args, **kwargs)
    if (place := place_among(args, kwargs)) >= 0:
        for tensor in tensors_in([result]):
            mark(tensor, place)
    return result


def _places_of_operands(plan: _Plan, args: Any, kwargs: dict[str, Any]) -> set[int]:
    places = set()
    for value in args:
        if type(value) in _NO_TENSORS:
            continue
        if isinstance(value, _Tensor):
            places.add(raw_place(value))
        elif type(value) is list and value and type(value[0]) not in (int, bool):
            places.update(map(raw_place, tensors_in(value)))
    if plan.takes_named_tensors:
        places.update(map(raw_place, tensors_in(kwargs.values())))
    if len(places) > 1:
        refusals.check_one_device(plan.op, args, kwargs)
    return places


def _place_of_work(plan: _Plan, places: set[int]) -> int:
    call = thread.call
    if call is not None and call[3] is not None:
        return call[3]
    if plan.name == "lift_fresh":  # data from Python; outside any call, it is `from_numpy`
        return HOST if call is None else _place_of_call(*call[:3])
    if not places:  # a factory, inside some call or inside torch's C++
        return UNSURE if call is None else _place_of_call(*call[:3])
    highest = max(places)
    return highest if highest >= 0 else min(places)


def _place_of_call(func: Any, args: Any, kwargs: dict[str, Any]) -> int:
    """A tensor that stands for a number says nothing: `torch.arange(lengths.max())` is on the CPU."""
    if interception.is_factory(func):
        return HOST
    tensors = list(tensors_in((*args, *kwargs.values())))
    if tensors and tensors[0].ndim and (first := raw_place(tensors[0])) >= 0:
        return first
    return place_among([tensor for tensor in tensors if tensor.ndim] or tensors, {})


def _mark_results(plan: _Plan, place: int, result: Any, args: Any, kwargs: dict[str, Any]) -> None:
    if not plan.written:
        for tensor in tensors_in(result if type(result) is tuple else [result]):
            raw_mark(tensor, place)
        return
    # A tensor that is written to stays where it is, unless this is the first that is known of its place.
    written = list(tensors_in(args[i] if i < len(args) else kwargs.get(name) for i, name in plan.written))
    for tensor in written:
        if place >= 0 and raw_place(tensor) == UNSURE:
            raw_mark(tensor, place)
    if not (len(written) == 1 and result is written[0]):
        for tensor in tensors_in([result]):
            if not any(tensor is other for other in written):
                raw_mark(tensor, place)
