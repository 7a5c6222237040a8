"""The two torch modes through which the observer sees every call and every operation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode

from ammeter.base.torch_private import observing as private
from ammeter.base.torch_private.interception import (
    EagerDispatchMode,
    decompose,
    is_composite,
    no_dispatch_modes,
    no_function_modes,
)
from ammeter.base.torch_private.observing import graph_task_id
from ammeter.base.torch_private.scripting import with_constants_restored
from ammeter.observe.finiteness import CANNOT_MAKE_NON_FINITE, find_source
from ammeter.observe.provenance import (
    NO_MARKS,
    UNKNOWN,
    Cut,
    Origin,
    join,
    lasting,
    origin_of,
    own_origin,
    set_origin,
)
from ammeter.observe.traced_numbers import is_traced
from ammeter.observe.tracer import FunctionCall, Operation, Tracer
from ammeter.observe.values import fills_storage, tensors_in

Tensor = torch.Tensor
_OVERWRITES = frozenset({"copy", "fill", "zero", "normal", "uniform", "random", "bernoulli"})
_VIEWS = frozenset({"_unsafe_view", "lift_fresh", "set", "resize", "record_stream"})
# These may be handed a number that was read from a tensor, or may cast a weight on the script's own wish.
_ARITHMETIC = frozenset(
    f"{prefix}{name}{suffix}"
    for name in ("add", "sub", "mul", "div", "truediv")
    for prefix, suffix in (("", ""), ("", "_"), ("__", "__"), ("__r", "__"), ("__i", "__"))
) | {"__setitem__", "fill_", "__eq__", "eq"}
EXPLICIT_CASTS = frozenset({"to", "half", "bfloat16", "type", "type_as"})


@dataclass(frozen=True, slots=True)
class _Plan:
    """What to do about one operator, worked out on first sight."""

    name: str  # without a trailing underscore
    is_view: bool = False
    is_collective: bool = False
    is_composite: bool = False
    is_ignored: bool = False
    in_place: bool = False
    ignores_values: bool = False  # zeros_like and its kin take only the shape
    may_go_non_finite: bool = False


def _plan(op: Any) -> _Plan:
    schema = private.schema_of(op)
    if schema is None:
        return _Plan(str(op), is_ignored=True)
    space, _, full_name = schema.name.partition("::")
    name = full_name.removesuffix("_")
    first = schema.arguments[0].alias_info if schema.arguments else None
    in_place = first is not None and first.is_write
    ignores_values = name.endswith("_like") or name.startswith("new_")
    return _Plan(
        name,
        is_view=name in _VIEWS or (first is not None and not in_place),
        is_collective=space == "c10d",
        is_composite=space == "aten" and is_composite(op),
        is_ignored=space in ("profiler", "prim") or name == "_local_scalar_dense",
        in_place=in_place,
        ignores_values=ignores_values,
        may_go_non_finite=name not in CANNOT_MAKE_NON_FINITE and "empty" not in name,
    )


class OperationMode(EagerDispatchMode):
    """Gives each result its origin, and shows the operation to the trackers that asked for it."""

    supports_higher_order_operators = True

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tracer = tracer
        self._plans: dict[int, _Plan] = {}

    def __torch_dispatch__(
        self, func: Any, types: Sequence[type], args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        try:
            return self._dispatch(func, types, args, kwargs or {})
        except RuntimeError as error:
            return self._dispatch(func, types, with_constants_restored(func, args, error), kwargs or {})

    def _dispatch(self, func: Any, types: Sequence[type], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        tracer = self._tracer
        plan = self._plans.get(id(func)) or self._plans.setdefault(id(func), _plan(func))
        if plan.is_collective and tracer.active and tracer.before_collective:
            tracer.before_collective(func, args, kwargs)
            return func(*args, **kwargs)
        if plan.is_ignored or tracer.thread.paused or not tracer.active:
            return func(*args, **kwargs)
        if types and any(private.has_own_dispatch(kind) for kind in types):
            # A wrapper such as DTensor comes back with its plain tensors. A fake tensor has none to show.
            wraps = all(
                hasattr(kind, "__tensor_flatten__") for kind in types if private.has_own_dispatch(kind)
            )
            return NotImplemented if wraps else func(*args, **kwargs)
        if plan.is_composite:
            with self:
                return decompose(func, args, kwargs)
        if plan.in_place and plan.name == "add" and not plan.is_view:
            tracer.look(self._announce, args, kwargs)
        result = func(*args, **kwargs)
        if plan.is_view and plan.name != "lift_fresh":
            if type(args[0]) is Parameter:
                tracer.look(self._note_weight, args[0])
            return result
        try:
            with no_function_modes(), no_dispatch_modes():
                if graph_task_id() < 0:
                    self._trace(plan, args, kwargs, result)
                elif tracer.backward_op_hook and plan.may_go_non_finite:
                    tracer.backward_op_hook(func, plan.name, args, kwargs, result)
        except Exception as error:
            tracer.fail(error)
        return result

    def _announce(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Shows an in-place sum before it overwrites its first operand."""
        if graph_task_id() < 0:
            self._tracer.run_hooks(
                Operation("before add_", args, kwargs, (origin_of(args[0]),), None, UNKNOWN)
            )

    def _note_weight(self, tensor: Tensor) -> Origin:
        origin = own_origin(tensor)
        origin.weight, origin.marks = id(tensor), NO_MARKS
        origin.is_trained = tensor.requires_grad and id(tensor) in self._tracer.holders
        return origin

    def _trace(self, plan: _Plan, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        written = args[0] if plan.in_place else result
        outputs = [written] if type(written) is Tensor else list(tensors_in(written, 1))
        if not outputs:
            return
        out = Origin()
        numbers = self._tracer.thread.numbers
        origins = []
        for position, argument in enumerate(args):
            origin = UNKNOWN
            if plan.ignores_values:
                pass
            elif isinstance(argument, Tensor):
                overwritten = (
                    position == 0 and plan.name in _OVERWRITES and plan.in_place and fills_storage(argument)
                )
                origin = origin_of(argument) if overwritten else self._inherit(out, argument)
            elif type(argument) in (list, tuple):
                if argument and not isinstance(argument[0], int):
                    for item in tensors_in(argument, 1):
                        self._inherit(out, item)
            elif numbers and type(argument) in (int, float):
                origin = numbers.get(argument, UNKNOWN)
                out.marks = join(out.marks, origin.marks)
            origins.append(origin)
        if out.weight and not (plan.name == "_to_copy" or (plan.in_place and origins[0].weight)):
            self._pass_through_weights(out)
        if plan.may_go_non_finite or out.non_finite:
            out.non_finite = find_source(self._tracer, plan.name, args, outputs[0], out.non_finite)
        hooks = self._tracer.operation_hooks.get(plan.name)
        if hooks:
            operation = Operation(plan.name, args, kwargs, origins, outputs[0], out, plan.in_place)
            for hook in hooks:
                hook(operation)
        if plan.name != private.UNSCALE_OP:
            self._assign(out, outputs, plan.in_place)

    def _inherit(self, out: Origin, tensor: Tensor) -> Origin:
        if isinstance(tensor, Parameter) or (tensor.requires_grad and id(tensor) in self._tracer.holders):
            origin = self._note_weight(tensor)
        else:
            origin = origin_of(tensor)
        tracked = tensor.requires_grad and torch.is_grad_enabled()
        if tracked:
            out.differentiable = True
        if origin is UNKNOWN:
            return origin
        if origin.weight:
            out.weight = out.weight or origin.weight
            out.is_trained |= origin.is_trained
            return origin
        if origin.marks is not out.marks:
            out.marks = join(out.marks, origin.marks)
        if origin.differentiable and not tracked:
            origin.cut = origin.cut or Cut(site=None)
            origin.cut.site = self._tracer.site()
            out.add(origin.cut)
        known = origin.non_finite
        if known and (out.non_finite is None or out.non_finite.cause == "constant"):
            out.non_finite = known
        return origin

    def _pass_through_weights(self, out: Origin) -> None:
        tracer = self._tracer
        forward = tracer.thread.forward
        if forward is None:
            forward = tracer.loose_forward(torch.is_grad_enabled(), out.is_trained)
            if out.is_trained and forward.with_grad and not out.differentiable:  # as through `.data`
                out.add(Cut(site=tracer.site()))
        forward.uses_trained_weights |= out.is_trained
        out.weight, out.is_trained = 0, False
        out.marks = lasting(out.marks)
        if forward not in out.marks:
            out.add(forward)

    def _assign(self, out: Origin, outputs: list[Tensor], in_place: bool) -> None:
        for position, tensor in enumerate(outputs):
            if in_place and origin_of(tensor).weight:
                continue
            origin = out
            if position:
                origin = Origin(out.marks)
                origin.differentiable = out.differentiable
            if origin.differentiable and not (tensor.is_floating_point() or tensor.is_complex()):
                origin.differentiable = False
                origin.add(Cut(site=self._tracer.site()))
            set_origin(tensor, origin)


class CallMode(TorchFunctionMode):
    """Sees what operations do not show: reads into Python, loss functions, and cleared gradients."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer
        self._watched = frozenset(tracer.function_hooks) | _ARITHMETIC | EXPLICIT_CASTS

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in self._watched and self._tracer.active and graph_task_id() < 0:
            return self._watch(func, name, args, kwargs or {})
        return func(*args, **kwargs) if kwargs else func(*args)

    def _watch(self, func: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        tracer, thread = self._tracer, self._tracer.thread
        if name in ("__set__", "__delete__"):
            name = f"{name} {getattr(func, '__self__', func).__name__}"
        elif thread.paused and name not in ("zero_", "_foreach_zero_"):
            return func(*args, **kwargs)
        thread.function = name
        thread.numbers = {a: origin_of(a) for a in args if is_traced(a) and isinstance(a, int | float)}
        try:
            result = func(*args, **kwargs)
        finally:
            thread.function, thread.numbers = "", {}
        hooks = tracer.function_hooks.get(name)
        if not hooks:
            return result
        call = FunctionCall(name, args, kwargs, result)
        for hook in hooks:
            tracer.look(hook, call)
        return call.result
