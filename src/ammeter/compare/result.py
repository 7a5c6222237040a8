"""The outcome of a comparison. Its fields are also the keys of the JSON report."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

SCHEMA = 1


@dataclass(frozen=True)
class Direction:
    """One module's forward or backward pass. None stands for what could not be measured."""

    own_error: float | None  # against float32 from the same inputs
    reference_own_error: float | None  # the same on the other GPU
    total_error: float | None  # against the reference run, so with all that it inherits
    overflow: float | None
    flushed: float | None
    exponents: dict[int, int]  # of the reference's outputs, or of their unscaled gradients


@dataclass(frozen=True)
class ModuleReport:
    model: str
    name: str
    type: str
    format: str | None  # of its output
    forward: Direction
    backward: Direction
    gradient_cosine: float | None
    loss_scales: tuple[float, float] | None  # the lowest and the highest that suit it in float16

    @property
    def own_error(self) -> float:
        sides = (self.forward, self.backward)
        return max(error or 0.0 for side in sides for error in (side.own_error, side.reference_own_error))


@dataclass(frozen=True)
class Curves:
    """The losses that one line passed to backward."""

    site: str
    passes: list[int]
    reference: list[float]
    subject: list[float]
    nudged: list[float]
    cured: list[float]


@dataclass(frozen=True)
class Comparison:
    gpu: str
    against: str
    verdict: str  # "precision", "not-precision" or "incomparable"
    summary: str
    format: str | None = None  # the coarsest that either run computed in
    passes: int = 0
    baseline: str | None = None  # the side whose last bits were changed; the other is judged and cured
    less_exact: str | None = None  # of two GPUs, the one that is clearly further from float32
    loss_gap: float | None = None
    last_bit_gap: float | None = None
    weight_travel: float | None = None  # how far 16-bit weights move, as a share of the reference's
    # The best that a rerun confirmed: "keep_fp32", "loss_scale", "master_weights", "bf16" or "no_tf32".
    cure: str | None = None
    advice: list[str] = field(default_factory=list)
    code: list[str] = field(default_factory=list)  # lines to paste
    keep_fp32: list[str] = field(default_factory=list)
    keep_fp32_by_model: dict[str, list[str]] = field(default_factory=dict)
    loss_scale: float | None = None  # that its first pass ran at
    initial_loss_scale: float | None = None  # that the script began with, before any overflow lowered it
    loss_scales: tuple[float, float] | None = None  # the lowest and the highest that suit every module
    curves: list[Curves] = field(default_factory=list, repr=False)
    modules: list[ModuleReport] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join([self.summary, *self.advice, *(f"    {line}" for line in self.code), *self.notes])

    def as_json(self) -> dict[str, Any]:
        """Plain data. JSON has no infinity or NaN, so those become the strings "inf", "-inf" and "nan"."""
        return {"schema": SCHEMA, **_plain(asdict(self))}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
