"""Where a value came from. A tensor's origin lives on its storage, so every view shares it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ammeter.base.torch_private.observing import local_shard
from ammeter.base.torch_private.storages import attach
from ammeter.observe.records import Forward, Mark, NonFiniteSource

M = TypeVar("M", bound=Mark)
Marks = frozenset[Mark]
NO_MARKS: Marks = frozenset()
_MOST_MARKS = 40
_NEWEST_OF_A_KIND = 8


@dataclass(eq=False)
class Cut(Mark):
    """A differentiable value was used without its gradient."""

    inferred: bool = False


@dataclass(eq=False)
class Rounded(Mark):
    decimals: int
    relative_error: float
    zeroed_share: float


@dataclass(eq=False)
class Compared(Mark):
    """A model's output met the script's data in a loss or a metric."""


@dataclass(eq=False)
class LossValue(Mark):
    """The result of one of torch's loss functions."""


@dataclass(eq=False)
class Measured(Mark):
    """An evaluation's values were reduced to a figure."""

    covers_every_row: bool


@dataclass(eq=False)
class Reduced(Mark):
    """Several ranks' values were brought together."""


class Origin:
    """`marks` pass to every result. The other fields pass only where their own tracker says so."""

    marks: Marks = NO_MARKS
    weight: int = 0  # identity of the parameter that this is, or is a cast of
    is_trained: bool = False  # that parameter takes gradients, and an optimizer holds it
    differentiable: bool = False
    cut: Cut | None = None
    non_finite: NonFiniteSource | None = None
    cast: Any = None
    meaning: Any = None
    spread: Any = None
    terms: Any = None
    tallies: Any = None
    running_sum: Any = None

    def __init__(self, marks: Marks = NO_MARKS) -> None:
        self.marks = marks

    def all(self, kind: type[M]) -> list[M]:
        return [mark for mark in self.marks if type(mark) is kind]

    def newest(self, kind: type[M]) -> M | None:
        return max(self.all(kind), key=lambda mark: mark.serial, default=None)

    def add(self, *marks: Mark) -> None:
        self.marks = join(self.marks, frozenset(marks))

    def drop(self, *kinds: type[Mark]) -> None:
        self.marks = frozenset(mark for mark in self.marks if type(mark) not in kinds)

    @property
    def from_model(self) -> bool:
        return any(type(mark) is Forward for mark in self.marks)

    @property
    def is_live(self) -> bool:
        return any(forward.is_live for forward in self.all(Forward))

    @property
    def evaluated(self) -> Forward | None:
        """The newest forward pass behind this value, if it belongs to an evaluation."""
        forward = self.newest(Forward)
        return forward if forward and forward.batch and not forward.fed_backward else None


UNKNOWN = Origin()  # shared, so never changed


def join(a: Marks, b: Marks) -> Marks:
    if a is b or b <= a:
        return a
    if a <= b:
        return b
    both = a | b
    return both if len(both) <= _MOST_MARKS else _newest(both)


def _newest(marks: Iterable[Mark]) -> Marks:
    """Bounds the marks of a value that is carried from step to step."""
    kinds: dict[type, list[Mark]] = {}
    for mark in sorted(marks, key=lambda mark: -mark.serial):
        kinds.setdefault(type(mark), []).append(mark)
    return frozenset(mark for kind in kinds.values() for mark in kind[:_NEWEST_OF_A_KIND])


def lasting(marks: Marks) -> Marks:
    """What still matters once a value has gone through more weights."""
    kept = frozenset(mark for mark in marks if type(mark) in (Forward, Cut, Rounded))
    return marks if len(kept) == len(marks) else kept


def storage_of(tensor: torch.Tensor) -> Any:
    try:
        return local_shard(tensor).untyped_storage()
    except (RuntimeError, NotImplementedError):  # sparse, nested and functorch tensors have none
        return None


def origin_of(value: object) -> Origin:
    holder = storage_of(value) if isinstance(value, torch.Tensor) else value
    # Not getattr: a user's object may answer to any name.
    origin: Origin = getattr(holder, "__dict__", {}).get("_ammeter_origin", UNKNOWN)
    return origin


def set_origin(tensor: torch.Tensor, origin: Origin) -> None:
    storage = storage_of(tensor)
    if storage is not None:
        attach(storage, "_ammeter_origin", origin)


def own_origin(tensor: torch.Tensor) -> Origin:
    """The tensor's origin, made if need be, and safe to change."""
    origin = origin_of(tensor)
    if origin is UNKNOWN:
        origin = Origin()
        set_origin(tensor, origin)
    return origin
