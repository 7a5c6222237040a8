"""Finds the loader that feeds training, times it alone, and can replay a batch in its place."""

import time
import weakref
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader

from ammeter.base.patching import Patches
from ammeter.base.sites import Site, UserCode
from ammeter.base.torch_private.launching import loader_iterator_class
from ammeter.base.torch_private.profiling import spare_loader, without_modes
from ammeter.profile.script.record import LoaderRate
from ammeter.profile.workload import Place
from ammeter.train.nested import map_tensors

_TIMED_BATCHES = 24
_TIMED_SECONDS = 3.0


class Loaders:
    def __init__(self, patches: Patches, user: UserCode) -> None:
        self.training: DataLoader[Any] | None = None
        self.batches = 0  # that it gave in the step that ended last
        self._user = user
        self._site: Site | None = None
        self._owners: weakref.WeakKeyDictionary[Any, DataLoader[Any]] = weakref.WeakKeyDictionary()
        self._fetched: Counter[DataLoader[Any]] = Counter()
        self._latest: tuple[DataLoader[Any], Site | None] | None = None
        patches.wrap(DataLoader, "__iter__", self._iterate)
        patches.wrap(loader_iterator_class(), "__next__", self._fetch)

    def step_ended(self) -> None:
        """An evaluation may come between two steps, but the last batch before an update is for training."""
        if self._latest:
            self.training, self._site = self._latest
        self.batches = self._fetched[self.training] if self.training is not None else 0
        self._fetched.clear()

    @property
    def queued_batches(self) -> int:
        """How many batches the workers can have ready, which hide a slow loader for that long."""
        loader = self.training
        return 0 if loader is None else loader.num_workers * (loader.prefetch_factor or 0)

    def replay_one_batch(self, patches: Patches) -> None:
        kept: list[Any] = []

        def fetch(original: Any, iterator: Any) -> Any:
            if self._owners.get(iterator) is not self.training:
                return original(iterator)
            if not kept:
                kept.append(original(iterator))
            return map_tensors(lambda tensor: tensor.detach(), kept[0])  # the script may edit the containers

        patches.wrap(loader_iterator_class(), "__next__", fetch)

    def rate(self) -> LoaderRate | None:
        """Timed apart from the step, which on a CPU is slow enough to hide any loader that has workers."""
        loader = self.training
        if loader is None:
            return None
        round_size = max(loader.num_workers, 1)  # workers deliver in rounds, and the first includes start-up
        with without_modes():
            arrivals = _arrivals(spare_loader(loader), round_size)
        if len(arrivals) < 2:
            return None
        rounds = (len(arrivals) - 1) // round_size
        first, last = (round_size, rounds * round_size) if rounds > 1 else (0, len(arrivals) - 1)
        seconds = (arrivals[last] - arrivals[first]) / (last - first)
        return LoaderRate(Place(self._site), seconds, last - first, loader.batch_size, loader.num_workers)

    def _iterate(self, original: Any, loader: DataLoader[Any]) -> Any:
        iterator = original(loader)
        with suppress(TypeError):  # a subclass may return something that cannot be weakly referenced
            self._owners[iterator] = loader
        return iterator

    def _fetch(self, original: Any, iterator: Any) -> Any:
        batch = original(iterator)
        if (loader := self._owners.get(iterator)) is not None:
            self._fetched[loader] += 1
            self._latest = loader, self._user.site()
        return batch


def _arrivals(loader: DataLoader[Any], round_size: int) -> list[float]:
    """The moment of starting, then that of each batch."""
    batches = iter(loader)
    arrivals = [time.perf_counter()]
    for _ in islice(batches, max(_TIMED_BATCHES, 4 * round_size)):
        arrivals.append(time.perf_counter())
        if arrivals[-1] - arrivals[0] > _TIMED_SECONDS and len(arrivals) > 3 * round_size:
            break
    return arrivals
