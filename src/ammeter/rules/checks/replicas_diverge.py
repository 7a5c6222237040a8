import math
from collections.abc import Iterator, Mapping
from itertools import combinations, islice
from typing import Any

from ammeter.observe.events import BackwardStarted, Collective, ReplicaGroupMade, WeightsSampled
from ammeter.observe.records import Optimizer
from ammeter.rules.rule import Claim, Rule, on, plural, site_from

_FEWEST_STEPS = 3


class ReplicasDiverge(Rule):
    """Weights that should be copies of each other differ between ranks, and stay different.

    Weights should be copies if DDP wraps them, or if the ranks shard their data or average their gradients.
    Unwrapped weights are not judged in a job that exchanges activations or averages weights, since that may
    be a split model or local SGD.
    """

    name = "replicas-diverge"
    severity = "error"
    summary = "Weights differ between ranks after a step."
    why = (
        "Each rank trains its own model on its own part of the data, and the checkpoint holds only one "
        "of them."
    )
    fix = (
        "Wrap every trained module in DistributedDataParallel and call the wrapper itself, never "
        "`.module`, with the last backward pass of a step outside `no_sync()`. Give all ranks the same "
        "learning rate."
    )
    wrong = "loss = criterion(model.module(x), y)"
    right = "loss = criterion(model(x), y)"
    needs = "no weights were compared between ranks"

    def __init__(self) -> None:
        super().__init__()
        self._series: dict[tuple[Optimizer, tuple[int, ...] | None], dict[str, WeightsSampled]] = {}
        self._collectives = 0
        self._is_data_parallel = False
        self._may_differ = False

    @on(ReplicaGroupMade)
    def wrapped(self, event: ReplicaGroupMade) -> None:
        self._is_data_parallel = True

    @on(BackwardStarted)
    def backward(self, event: BackwardStarted) -> None:
        source = event.backward.source
        self._is_data_parallel |= bool(source and source.trained and source.shard)
        self._may_differ |= any(forward.exchanged for forward in event.backward.forwards)

    @on(Collective)
    def communicated(self, event: Collective) -> None:
        self._collectives += 1
        self._is_data_parallel |= event.carries == "gradients" and not event.in_backward
        self._may_differ |= bool(self._series) and event.carries == "weights" and event.combines
        self._may_differ |= event.name in ("send", "recv") or event.name.startswith(
            ("reduce_scatter", "all_to_all")
        )

    @on(WeightsSampled)
    def sampled(self, event: WeightsSampled) -> None:
        self.exercised = True
        # With uneven inputs, one rank's nth step need not be the same moment as another's.
        moment = f"{event.optimizer.steps} {self._collectives}"
        self._series.setdefault((event.optimizer, event.ranks), {})[moment] = event

    def share(self) -> Any:
        return [
            {
                "key": [optimizer.site, ranks, first.count],
                "site": first.site,
                "looks": {moment: [look.checksum, look.sample] for moment, look in looks.items()},
            }
            for (optimizer, ranks), looks in self._series.items()
            for first in islice(looks.values(), 1)
            if ranks or (self._is_data_parallel and not self._may_differ)
        ]

    @classmethod
    def compare(cls, shares: Mapping[int, Any]) -> Iterator[Claim]:
        for first, second in combinations(shares, 2):
            for ours, theirs in zip(shares[first], shares[second], strict=False):
                if ours["key"] != theirs["key"]:
                    continue
                moments = [moment for moment in ours["looks"] if moment in theirs["looks"]]
                pairs = [(ours["looks"][moment], theirs["looks"][moment]) for moment in moments]
                differs = [not math.isclose(a[0], b[0], rel_tol=1e-7) for a, b in pairs]
                start = differs.index(True) if any(differs) else len(differs)
                # Weights that meet again are being averaged now and then, on purpose.
                if len(differs) - start < _FEWEST_STEPS or not all(differs[start:]):
                    continue
                gap = max(abs(a - b) for a, b in zip(pairs[-1][0][1], pairs[-1][1][1], strict=False))
                wrapped = "" if ours["key"][1] else " No DistributedDataParallel wraps them."
                yield cls.claim(
                    site_from(ours["site"]),
                    f"{plural(ours['key'][2], 'weight')} differed between ranks {first} and {second} "
                    f"from step {moments[start].split()[0]} on; "
                    f"at the last look, a sample of them differed by up to {gap:.3g}.{wrapped}",
                    ranks=[first, second],
                )
