"""How ammeter's own loss scaling makes itself known to the checker, which neither side may import."""

import weakref
from collections.abc import Callable

_declared: "weakref.WeakValueDictionary[int, object]" = weakref.WeakValueDictionary()
skip_listeners: list[Callable[[object], None]] = []


def declare(scale: object) -> None:
    """Mark a tensor as a loss scale: gradients of whatever is multiplied by it count as scaled."""
    _declared[id(scale)] = scale


def is_declared(tensor: object) -> bool:
    return id(tensor) in _declared


def declared() -> list[object]:
    return list(_declared.values())


def skipped(optimizer: object) -> None:
    """Say that an overflow skipped this optimizer's update, so its `step` was not called."""
    for listener in skip_listeners:
        listener(optimizer)
