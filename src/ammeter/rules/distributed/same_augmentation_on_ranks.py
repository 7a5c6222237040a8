from __future__ import annotations

import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import combinations, islice, product
from multiprocessing import RawArray
from typing import Any

from ammeter.base.deferred import torch
from ammeter.base.patching import Patches
from ammeter.base.sites import Site
from ammeter.dataflow.subscriptions import Operation, on, on_operations
from ammeter.dataflow.values import checksum_of, size_of, tensors_in, world_size
from ammeter.loop.events import PassStarted, PassStarting
from ammeter.loop.records import LoaderPass
from ammeter.rules.distributed.seeds import random_states, seeders, states_held_by
from ammeter.rules.rule import Claim, Rule, site_from

_PASSES, _DRAWS = 4, 8
_GENERATORS = 4  # Python's, NumPy's, torch's, and the dataset's own


def _states(dataset: object) -> dict[str | int, int]:
    """The global generators by name, and the dataset's own by identity."""
    return dict([*random_states(of_gpu=False).items(), *states_held_by(dataset).items()])


def _note_draws(
    drawn: Any, before: dict[str | int, int], seeded: list[str], dataset: object, batch: object
) -> None:
    """Fills in a checksum of the batch, and then a state for each generator that it drew from."""
    used = {key: state for key, state in _states(dataset).items() if state != before.get(key)}
    # Samples may need unequal numbers of draws. But where each may be seeded anew, only the end tells.
    states = [state if key in seeded else before[key] for key, state in used.items() if isinstance(key, str)]
    own = tuple(state for key, state in used.items() if isinstance(key, int))
    states += [hash(own)] * bool(own)
    if seeded and states:  # one generator may be seeded with a constant on purpose, so all must agree
        states = [hash(tuple(states))]
    drawn[0] = hash(tuple(checksum_of(tensor) or 0.0 for tensor in islice(tensors_in(batch), 4)))
    drawn[1 : 1 + len(states)] = states


class SameAugmentationOnRanks(Rule):
    """A training loader's dataset draws random numbers, and each rank draws the same ones for other samples.

    Each generator that a pass's first batch draws from is compared, the dataset's own included. With no
    workers, so are the values that enter torch on one line. Datasets that draw nothing or seed each sample by
    its index are fine, and so are ranks that share their samples. Workers that are spawned, as under
    `mp.spawn`, are not seen.
    """

    name = "same-augmentation-on-ranks"
    severity = "warning"
    summary = "The dataset's random draws are the same on every rank."
    why = "Each step repeats one set of crops, flips and noise on every GPU, where it could have had several."
    fix = (
        "Seed each rank differently before the loader runs, or give it a `generator` seeded by the rank. "
        "A generator of the dataset's own needs the rank in its seed too."
    )
    wrong = "torch.manual_seed(seed)"
    right = "torch.manual_seed(seed + rank)"
    needs = "no training loader's dataset drew a random number, in this process or in a forked worker"
    applies_to = "occasion"
    needs_check = True

    def start(self) -> None:
        from ammeter.loop import hooks  # which imports torch

        self._drawn: Any = None  # filled in by the next batch, which may be made in a forked worker
        self._values: defaultdict[tuple[LoaderPass, Site | None, str], list[float | None]] = defaultdict(list)
        self._has_workers = False
        self._passes: list[tuple[LoaderPass, Any]] = []
        hooks.around_making_a_batch(self.tracer.patches, self._make_batch)

    @on(PassStarting)
    def starting(self, event: PassStarting) -> None:
        is_due = world_size() > 1 and len(self._passes) < _PASSES
        self._drawn = RawArray("q", 1 + _GENERATORS) if is_due else None
        self._has_workers = event.instance.num_workers > 0

    @on(PassStarted)
    def started(self, event: PassStarted) -> None:
        if self._drawn is not None:
            self._passes.append((event.source, self._drawn))
        self._drawn = None if self._has_workers else self._drawn

    @on_operations("randn randn_like rand rand_like normal uniform bernoulli lift_fresh")
    def drawn(self, operation: Operation) -> None:
        source = self.loop.batches.fetching.source
        if (
            source
            and source.shard
            and source.shard.shuffled
            and source.batches < 3
            and len(self._values) < 16
        ):
            # NumPy's draws are seen only where they enter torch, which says less than the dataset's own line.
            site = self._in_dataset() if operation.name == "lift_fresh" else self.site()
            values = self._values[source, site, operation.name]
            if len(values) < _DRAWS and (operation.name != "lift_fresh" or size_of(operation.result) > 1):
                values.append(checksum_of(operation.result))

    def _in_dataset(self) -> Site | None:
        """The outermost line of the user's that the loader has called."""
        site, loader = None, os.path.dirname(torch.utils.data.__file__)
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if site and frame.f_code.co_filename.startswith(loader):
                break
            if self.tracer.user.path(frame.f_code.co_filename):
                site = self.tracer.user.site(frame)
        return site

    def _make_batch(self, original: Callable[..., Any], /, fetcher: Any, *args: Any) -> Any:
        worker = torch.utils.data.get_worker_info()
        if self._drawn is None or (worker and worker.id):
            return original(fetcher, *args)
        drawn, self._drawn = self._drawn, None
        before = self.tracer.guarded(_states, fetcher.dataset) or {}
        seeded: list[str] = []

        def seed(generators: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            seeded.extend(generators.split())
            return original(*args, **kwargs)

        with Patches() as patches:
            for owner, name, generators in seeders():
                patches.wrap(owner, name, partial(seed, generators))
            batch = original(fetcher, *args)
        self.tracer.guarded(_note_draws, drawn, before, seeded, fetcher.dataset, batch)
        return batch

    def share(self) -> Any:
        draws = [
            (source, site, source.shard and source.shard.order, values)
            for (source, site, _), values in self._values.items()
            if 2 * len(set(values)) > _DRAWS
        ]
        # A data set that the script has sliced by hand is known only by its batches.
        draws += [
            (source, source.site, source.shard.order if source.shard else samples, state)
            for source, (samples, *states) in self._passes
            for state in filter(None, states)
        ]
        numbers = {source: number for number, (source, _) in enumerate(self._passes)}
        shared = [[*row, numbers[source]] for source, *row in draws if source.trained and source in numbers]
        self.exercised |= bool(shared)
        return shared or None

    @classmethod
    def compare(cls, shares: Mapping[int, Any]) -> Iterator[Claim]:
        for first, second in combinations(shares, 2):
            pairs = product(shares[first], shares[second])
            for site, *_ in islice(
                (a for a, b in pairs if a[0] == b[0] and a[1] != b[1] and a[2:] == b[2:]), 1
            ):
                yield cls.claim(
                    site_from(site),
                    f"The dataset drew the same random numbers on ranks {first} and {second}, for "
                    "different samples.",
                    ranks=[first, second],
                    explains=("same-noise-on-ranks",),
                )
