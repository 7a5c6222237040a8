"""The long-lived things that events refer to. They compare by identity, and none holds a tensor."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

from ammeter.base.sites import Site

_serials = count()


@dataclass(eq=False, kw_only=True)
class Mark:
    """A fact about a value that everything computed from it inherits."""

    site: Site | None
    serial: int = field(default_factory=lambda: next(_serials))


@dataclass(eq=False)
class Shard:
    """The part of a dataset that a loader gives this rank."""

    site: Site | None
    samples: int
    dataset_samples: int
    ranks: int
    surplus: int  # samples repeated (positive) or dropped (negative) over all ranks
    shuffled: bool
    order: int  # a hash of the order
    indices: list[int]  # a bounded sample of them, in order, that ranks can compare
    dataset: int  # identity
    is_certain: bool  # a DistributedSampler says so; a subset of the right size may be the same on every rank
    is_drawn: bool = False  # the script's own sampler: `indices` and `order` fill in as the loader draws


@dataclass(eq=False)
class LoaderPass:
    """One iteration over a DataLoader."""

    site: Site | None  # where the loader was made
    length: int | None
    full_length: int | None  # set when the loader was shortened
    in_order: bool
    shard: Shard | None = None
    batches: int = 0
    trained: bool = False
    ended: bool = False


@dataclass(eq=False)
class Evaluation:
    """Forward passes that follow one another with no backward pass between them."""

    source: LoaderPass | None
    site: Site | None
    step: int
    batches: int = 0
    samples: int = 0
    checksum: float = 0.0
    repeats_input: bool = False  # as Monte Carlo dropout does

    @property
    def in_progress(self) -> bool:
        return self.source is not None and not self.source.ended


@dataclass(eq=False)
class Batch:
    evaluation: Evaluation
    rows: int


@dataclass(eq=False)
class Model:
    """A module that the script calls directly."""

    name: str
    parameters: frozenset[int]
    has_modes: bool  # holds dropout or batch norm
    latest_training_step: int = -1


@dataclass(eq=False)
class Forward(Mark):
    """One call of a model, or one step's use of weights outside any module."""

    model: Model
    step: int
    with_grad: bool
    training: bool = True
    checksum: float | None = None
    source: LoaderPass | None = None
    batch: Batch | None = None  # set while this may be part of an evaluation
    training_layer: str = ""  # a dropout or batch norm that ran as in training
    training_layer_site: Site | None = None  # set when that layer ignores the model's mode
    uses_trained_weights: bool = False
    fed_backward: bool = False
    exchanged: bool = False  # its activations went to other ranks

    @property
    def is_live(self) -> bool:
        """Whether a gradient that reached this pass now would train something."""
        return self.with_grad and self.uses_trained_weights and self.step >= self.model.latest_training_step


@dataclass(frozen=True)
class NonFiniteSource:
    site: Site | None
    operation: str
    dtype: str
    cause: Literal["overflow", "undefined", "constant", "input"]
    detail: str
    in_backward: bool = False


@dataclass(eq=False)
class Backward(Mark):
    """One backward pass. As a mark, it says that a value was computed from that pass's gradients."""

    step: int
    scale: float | None
    forwards: tuple[Forward, ...]
    source: LoaderPass | None
    parameters: frozenset[int] = frozenset()
    first_non_finite: NonFiniteSource | None = None
    used: bool = False  # an optimizer or the script has read its gradients
    stepped_by: set["Optimizer"] = field(default_factory=set)


@dataclass(eq=False)
class Optimizer:
    name: str
    site: Site | None
    is_torch_own: bool
    is_by_hand: bool = False  # the script has no optimizer, and moves the weights itself
    parameters: frozenset[int] = frozenset()
    steps: int = 0


@dataclass(eq=False)
class Scaler:
    site: Site | None
    initial_scale: float
    made_at_step: int
    scale: float
    state_loaded: bool = False
    state_saved: bool = False


@dataclass(eq=False)
class Scheduler:
    name: str
    site: Site | None
    parameter: int  # one of its optimizer's, which finds that optimizer behind any wrapper
    kind: Literal["cycle", "finite", "decay", "plateau", "other"]
    horizon: Callable[[], int | None]  # the steps it is laid out for: its length, interval or patience
    built_per_batch: bool  # its arguments said so
    knows_loader_length: bool  # the script asked for a loader's length before making it


@dataclass(eq=False)
class AutocastRegion:
    site: Site | None
    enabled: bool
    dtype: str
    is_users: bool
    entered: bool = False
