"""`emulate`: a GPU's arithmetic alone, for tensors wherever they are."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ammeter.base.patching import Patches
from ammeter.base.torch_private import interception
from ammeter.base.torch_private.interception import Operator, TorchDispatchMode
from ammeter.hardware.gpus import find_gpu
from ammeter.virtual.numerics.arithmetic import Arithmetic, Product, product_of


class _Emulating(threading.local):
    """Set while a product is computed, so that an outer emulation does not round it again."""

    now = False


emulating = _Emulating()


@contextmanager
def emulate(gpu: str, exact: bool = False) -> Iterator[None]:
    """Compute this thread's matrix products and convolutions, forward and backward, as `gpu` does.

    Float16 and bfloat16 inputs are summed in float32 and rounded once. Float32 inputs are rounded to TF32
    where `gpu` has it and torch's flags allow it. With `exact`, the sums follow the tensor-core instruction
    bit for bit, which needs the extra `exact`. It works on CPU tensors and on real CUDA tensors.
    """
    with _EmulationMode(Arithmetic(find_gpu(gpu), exact)), Patches() as patches:
        interception.accept_ctc_lengths_on_the_host(patches)
        yield


def defers_to_subclass(types: Any) -> bool:
    """A wrapper such as DTensor turns the operator into ones on plain tensors, which come back here."""
    return any(hasattr(kind, "__tensor_flatten__") for kind in types)


class _EmulationMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, arithmetic: Arithmetic) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._arithmetic = arithmetic
        self._plans: dict[Operator, tuple[Product | None, bool]] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if types and defers_to_subclass(types):
            return NotImplemented
        if op not in self._plans:
            if interception.is_higher_order(op):
                return op(*args, **kwargs)
            self._plans[op] = product_of(op), interception.is_composite(op)
        product, is_composite = self._plans[op]
        if is_composite:
            with interception.dispatch_mode_on(self):
                return interception.decompose(op, args, kwargs)
        if product is None or emulating.now:
            return op(*args, **kwargs)
        emulating.now = True
        try:
            with interception.no_function_modes():
                return self._arithmetic.run(op, product, args, kwargs)
        finally:
            emulating.now = False
