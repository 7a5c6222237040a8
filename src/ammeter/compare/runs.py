"""What one run is asked to do, and what it brings back. Each of its passes ends in a backward."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float32]
Weights = dict[str, dict[str, Values]]  # by model, then by parameter or buffer


class Name(NamedTuple):
    model: str  # the script's variable, or else the class
    path: str  # as in `named_modules()`

    @property
    def parent(self) -> "Name":
        return Name(self.model, self.path.rpartition(".")[0])

    def contains(self, other: "Name") -> bool:
        return self.model == other.model and (not self.path or f"{other.path}.".startswith(f"{self.path}."))


class Nudge(NamedTuple):
    """Move every weight by one in its last place."""

    fraction_bits: int
    seed: int


@dataclass(frozen=True)
class Trial:
    gpu: str
    passes: int
    # Changes to the training as it was written.
    instead_of_16_bits: str | None = None  # "fp32" or "bf16"
    tf32: bool = True
    keep_fp32: tuple[Name, ...] = ()
    loss_scale: float | None = None
    master_weights: bool = False
    nudge: Nudge | None = None
    # What to do in which passes.
    sampled: frozenset[int] = frozenset()  # keep samples of outputs and gradients
    replayed: frozenset[int] = frozenset()  # measure the error that each module adds
    saved: frozenset[int] = frozenset()  # keep the weights
    pinned: dict[int, Weights] = field(default_factory=dict)  # start from these weights


@dataclass(frozen=True)
class Pass:
    site: str  # the line that called backward
    loss: float  # unscaled
    scale: float  # that the gradients were computed at
    asked_scale: float  # before any overflow lowered it
    finite_gradients: bool

    @property
    def is_finite(self) -> bool:
        return self.finite_gradients and math.isfinite(self.loss)


class Damage(NamedTuple):
    """How far some values are from the right ones."""

    error: float = 0.0  # relative, in the 2-norm; infinite if any value is
    overflow: float = 0.0  # the share that is infinite or NaN, and should not be
    flushed: float = 0.0  # the share of nonzero values that became zero

    def worst(self, other: "Damage | None") -> "Damage":
        return Damage(*map(max, self, other)) if other else self


@dataclass
class ModuleRecord:
    kind: str
    dtype: str | None = None  # of its output
    forward: Damage | None = None  # what its own code does, given the same inputs as float32
    backward: Damage | None = None
    # Samples, by pass and by call within the pass. Gradients are unscaled.
    outputs: dict[tuple[int, int], Values] = field(default_factory=dict)
    output_gradients: dict[tuple[int, int], Values] = field(default_factory=dict)
    weight_gradients: dict[int, Values] = field(default_factory=dict)
    # How many values have each binary exponent.
    output_exponents: Counter[int] = field(default_factory=Counter)
    gradient_exponents: Counter[int] = field(default_factory=Counter)
    weight_gradient_exponents: Counter[int] = field(default_factory=Counter)


@dataclass
class Track:
    """Samples of one parameter, where the loss curves begin and where they end."""

    format: str | None  # if it is stored in 16 bits
    size: int
    start: Values
    end: Values | None = None


@dataclass
class Run:
    passes: list[Pass] = field(default_factory=list)
    modules: dict[Name, ModuleRecord] = field(default_factory=dict)  # in the order in which they finish
    start: dict[str, Values] = field(default_factory=dict)  # samples of the first weights and the first input
    weights: dict[int, Weights] = field(default_factory=dict)
    tracks: dict[Name, Track] = field(default_factory=dict)
    formats: set[str] = field(default_factory=set)  # the 16-bit ones that it computed in
    failure: str | None = None  # why it ended before its time
    timed_out: bool = False
    ends_non_finite: bool = False  # a model gave NaN or infinity after the last backward
    notes: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        """A script may also stop of its own accord: at a target, or when its patience runs out."""
        return bool(self.failure) or self.ends_non_finite or not self.passes

    @property
    def first_non_finite(self) -> int | None:
        return next((index for index, each in enumerate(self.passes) if not each.is_finite), None)


class Incomparable(Exception):
    """Its message says why no comparison would be honest."""


Runner = Callable[[Trial], Run]
