"""What the observer tells the rules. Importing this does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ammeter.base.sites import Site
from ammeter.observe.records import (
    AutocastRegion,
    Backward,
    Evaluation,
    Forward,
    LoaderPass,
    Model,
    NonFiniteSource,
    Optimizer,
    Scaler,
    Scheduler,
)

HALF = ("float16", "bfloat16")


@dataclass(frozen=True)
class Event:
    site: Site | None


@dataclass(frozen=True)
class Crashed(Event):
    kind: str
    text: str

    @property
    def headline(self) -> str:
        return self.text.strip().partition("\n")[0]


# Data and models


@dataclass(frozen=True)
class PassStarted(Event):
    source: LoaderPass
    training: bool  # the script has trained on this loader before


@dataclass(frozen=True)
class PassEnded(Event):
    source: LoaderPass


@dataclass(frozen=True)
class ForwardRan(Event):
    forward: Forward


@dataclass(frozen=True)
class ModeSet(Event):
    parameters: frozenset[int]
    training: bool


@dataclass(frozen=True)
class OutputScored(Event):
    """The script read a figure that sets these passes' outputs against its data."""

    forwards: tuple[Forward, ...]


@dataclass(frozen=True)
class DataRounded(Event):
    decimals: int
    relative_error: float
    zeroed_share: float


# Autocast and number formats


@dataclass(frozen=True)
class AutocastMade(Event):
    region: AutocastRegion


@dataclass(frozen=True)
class ProductsRan(Event):
    """Matrix products and convolutions of forward passes, counted since the last such event."""

    region: AutocastRegion | None
    dtype: str
    with_grad: bool
    count: int


@dataclass(frozen=True)
class CachedCastMisused(Event):
    """The site is where the outermost region was entered."""

    problem: Literal["stale", "no-grad"]
    used_at: Site | None
    updates_missed: int


@dataclass(frozen=True)
class NonFiniteReached(Event):
    target: Literal["loss", "weights"]
    source: NonFiniteSource | None
    step: int


@dataclass(frozen=True)
class UnderflowMeasured(Event):
    nonzero: int
    flushed: int
    worst_lost_magnitude: float  # the largest share of one operation's total magnitude that was flushed
    scale: float | None


@dataclass(frozen=True)
class HalfSumGrew(Event):
    dtype: str
    terms: int
    value: float
    exact: float
    drift: float  # error as a share of the terms' magnitudes
    stalls: int
    full_terms: int | None  # how many terms an unshortened pass would add


# Gradients and optimizers


@dataclass(frozen=True)
class BackwardStarted(Event):
    backward: Backward
    autocast: AutocastRegion | None
    after_unscale: Site | None  # where the gradients that it adds to were unscaled


@dataclass(frozen=True)
class GradientsDiscarded(Event):
    """Gradients were cleared before anything had used them."""

    backward: Backward


@dataclass(frozen=True)
class HalfUpdate:
    dtype: str
    count: int  # 16-bit weights with a nonzero gradient
    unchanged: int
    non_finite: int
    vanished_epsilon: float | None


@dataclass(frozen=True)
class OptimizerMade(Event):
    optimizer: Optimizer


@dataclass(frozen=True)
class OptimizerStep(Event):
    optimizer: Optimizer
    skipped: bool
    rate: float | None
    scaler: Scaler | None
    sources: tuple[Backward, ...]  # the passes whose gradients are new to this step
    with_gradient: int  # parameter tensors
    gradient_norm: float
    still_scaled_by: float | None
    carried_over: int  # tensors whose gradient includes what an earlier step has used
    repeats: Site | None  # the earlier step, when this one has exactly the same gradients
    half: HalfUpdate | None


@dataclass(frozen=True)
class UnheldWeights:
    name: str
    count: int
    looks_frozen: bool  # pretrained or in eval mode, so perhaps left out on purpose
    holder: Optimizer | None


@dataclass(frozen=True)
class WeightsLeftOut(Event):
    """Parameters that have gradients at an optimizer's step, and have not changed since they first had."""

    optimizer: Optimizer
    weights: tuple[UnheldWeights, ...]


@dataclass(frozen=True)
class GraphsRetained(Event):
    steps: int
    holder: str


@dataclass(frozen=True)
class SchedulerMade(Event):
    scheduler: Scheduler


@dataclass(frozen=True)
class SchedulerStep(Event):
    scheduler: Scheduler
    positioned: bool  # the call named the epoch
    rate_before: float
    rate_after: float


# Loss scaling


@dataclass(frozen=True)
class ScalerCall(Event):
    """Sent before the call, which may raise."""

    scaler: Scaler
    method: Literal["unscale_", "step", "update"]
    optimizer: Optimizer | None = None
    pending: tuple[Backward, ...] = ()  # the passes behind that optimizer's gradients


@dataclass(frozen=True)
class ScalerGivenNonOptimizer(Event):
    kind: str


@dataclass(frozen=True)
class ScaledGradientsUsed(Event):
    use: Literal["clipped", "read"]
    scale: float
    value: float | None


@dataclass(frozen=True)
class ScaleAllowedFor(Event):
    """The script did arithmetic with the loss scale, so it knows that its gradients are scaled."""


@dataclass(frozen=True)
class CheckpointSaved(Event):
    has_optimizer_state: bool


# Losses and metrics


@dataclass(frozen=True)
class LossComputed(Event):
    function: str


@dataclass(frozen=True)
class LossDifferentiated(Event):
    """`backward` or `autograd.grad` covers the loss function that was called at this site."""


@dataclass(frozen=True)
class DeadTermInLoss(Event):
    """A term with no gradient reached a backward pass. The site is where it joined the loss."""

    cut_at: Site | None
    value: float
    loss: float
    inferred: bool  # it came from outside torch soon after the model's output went there


@dataclass(frozen=True)
class LossDisconnected(Event):
    """The loss depends on these models' outputs, yet its gradient reaches none of their weights."""

    cut_at: Site | None
    models: tuple[Model, ...]


@dataclass(frozen=True)
class ActivatedTwice(Event):
    first: str
    first_site: Site | None
    second: str


@dataclass(frozen=True)
class OutputUsed(Event):
    """A layer's raw output went into something that shows what it stands for."""

    layer: int
    as_logits: bool


@dataclass(frozen=True)
class OutputThresholded(Event):
    layer: int
    threshold: float | None  # None: rounded
    count: int
    decided_differently: int  # than if the threshold had been applied to probabilities


@dataclass(frozen=True)
class LabelsCompared(Event):
    count: int
    impossible: int  # pairs in which one side's value is not one that the other side can take
    matches: int
    example: tuple[float, float]  # a prediction and its label
    flat_argmax: Site | None
    scores_shape: tuple[int, ...]
    rounded_at: frozenset[Site | None]


@dataclass(frozen=True)
class BroadcastReduced(Event):
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    result: tuple[int, ...]


@dataclass(frozen=True)
class BatchShare:
    rows: int
    weight: float
    mean: float


@dataclass(frozen=True)
class BatchesAveraged(Event):
    """A figure combines per-batch means. The site is where they were first combined."""

    shares: tuple[BatchShare, ...]
    complete: bool  # no batch was dropped from `shares` to bound memory


@dataclass(frozen=True)
class FigureReported(Event):
    """A figure from a finished evaluation was printed, logged or compared."""

    evaluation: Evaluation
    value: float
    measured_at: frozenset[Site | None]
    reduced: bool
    covers_every_row: bool  # nothing was masked or cut off before it was measured


@dataclass(frozen=True)
class NumbersPrinted(Event):
    numbers: tuple[str, ...]


# Several ranks


@dataclass(frozen=True)
class ReducedFigureRead(Event):
    measured_at: frozenset[Site | None]


@dataclass(frozen=True)
class Collective(Event):
    name: str
    ranks: tuple[int, ...]
    carries: Literal["gradients", "weights", "activations", "figures", "unknown", "nothing"]
    combines: bool  # brings several ranks' values together
    measured_at: frozenset[Site | None]
    covers_every_row: bool
    in_backward: bool


@dataclass(frozen=True)
class RankPosition:
    site: Site | None
    doing: str


@dataclass(frozen=True)
class RanksStuck(Event):
    positions: Mapping[int, RankPosition]


@dataclass(frozen=True)
class ReplicaGroupMade(Event):
    ranks: tuple[int, ...]


@dataclass(frozen=True)
class WeightsSampled(Event):
    """An optimizer's weights as the next forward pass found them. The site is the optimizer's step."""

    optimizer: Optimizer
    ranks: tuple[int, ...] | None  # the group that DDP keeps them equal over; None for unwrapped weights
    count: int
    checksum: float
    sample: tuple[float, ...]


@dataclass(frozen=True)
class FileWritten(Event):
    path: str
