"""Where a run is in its data, and how it gets back there."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import torch

from ammeter.base.errors import UsageError
from ammeter.train import randomness

T = TypeVar("T")


class Progress:
    """Counts epochs and batches.

    To resume inside an epoch, it reads that epoch's used batches again from the random state that the epoch
    began with. That costs loading time, and is the one way to restore any sampler and every worker.
    """

    def __init__(self) -> None:
        self.epoch = 0
        self.batch = 0
        self.saved_at: tuple[int, int] | None = None
        self._loader: object = None
        self._epoch_start: dict[str, Any] | None = None
        self._last_fetch: dict[str, Any] | None = None
        self._resumed: dict[str, Any] | None = None

    def random_state(self) -> dict[str, Any]:
        """This rank's generators: as they are now, and at two moments of the epoch under way."""
        state = {"now": self._capture(), "epoch_start": self._epoch_start, "last_fetch": self._last_fetch}
        return {moment: randomness.storable(value) for moment, value in (self._resumed or state).items()}

    def resume(self, epoch: int, batch: int, random_state: dict[str, Any] | None) -> None:
        self.epoch, self.batch, self._resumed = epoch, batch, random_state
        self._epoch_start = self._last_fetch = None
        if random_state:
            randomness.restore(random_state["now"])
            if not epoch and not batch and not random_state["now"]["loader"]:
                self._resumed = None  # the run does not use `epochs`, or had not begun: nothing is left to do

    def epochs(
        self, loader: Iterable[T], count: int, after_epoch: Callable[[bool], None]
    ) -> Iterator[tuple[int, "Batches[T]"]]:
        """`after_epoch` is told whether the script left the epoch early, with no batch used since a save."""
        self._loader = loader
        if self._resumed and self.epoch < count:
            self._start_persistent_workers()
            if not self.batch:
                self._restore(self._resumed["now"])
                self._resumed = None
        while self.epoch < count:
            epoch = self.epoch
            for part in _parts(loader):
                if hasattr(part, "set_epoch"):
                    part.set_epoch(epoch)
            yield epoch, Batches(self, loader, epoch)
            left_at_a_save = self.saved_at == (epoch, self.batch) and self.epoch == epoch
            self._finish(epoch)
            after_epoch(left_at_a_save)

    def walk(self, loader: Iterable[T], epoch: int) -> Iterator[T]:
        if epoch != self.epoch or self._epoch_start is not None:
            raise UsageError("the batches of an epoch can be iterated only once")
        if self._resumed:
            batches = self._replay(loader, self._resumed)
        else:
            self._epoch_start = self._capture()
            batches = iter(loader)
        while True:
            before = randomness.capture()
            try:
                batch = next(batches)
            except StopIteration:
                break
            self._last_fetch = before
            self.batch += 1
            yield batch
        self._finish(epoch)

    def _replay(self, loader: Iterable[T], saved: dict[str, Any]) -> Iterator[T]:
        self._restore(saved["epoch_start"])
        batches = iter(loader)
        found = sum(1 for _ in itertools.islice(batches, self.batch - 1))
        # A prefetcher read the first unused batch during this fetch, with the random state of that moment.
        randomness.restore(saved["last_fetch"])
        found += sum(1 for _ in itertools.islice(batches, 1))
        if found < self.batch:
            warnings.warn(
                f"the checkpoint was saved after batch {self.batch} of epoch {self.epoch}, but the loader "
                f"now has only {found}; going on with the next epoch",
                stacklevel=3,
            )
        randomness.restore(saved["now"])
        self._epoch_start, self._last_fetch, self._resumed = saved["epoch_start"], saved["last_fetch"], None
        return batches

    def _finish(self, epoch: int) -> None:
        if self.epoch == epoch:
            self.epoch, self.batch = epoch + 1, 0
            self._epoch_start = self._last_fetch = self._resumed = None

    def _start_persistent_workers(self) -> None:
        for part in _parts(self._loader):
            if getattr(part, "persistent_workers", False) and self.epoch > 0:
                iter(part)  # only its first epoch draws a seed for the workers, which would shift the shuffle
                warnings.warn(
                    "persistent workers' random state cannot be restored: the order of the data resumes "
                    "exactly, but random augmentations will differ from an unbroken run's",
                    stacklevel=3,
                )

    def _generators(self) -> list[torch.Generator]:
        found = (getattr(part, "generator", None) for part in _parts(self._loader))
        return [generator for generator in found if generator is not None and hasattr(generator, "set_state")]

    def _capture(self) -> dict[str, Any]:
        return {**randomness.capture_with_gpus(), "loader": [g.get_state() for g in self._generators()]}

    def _restore(self, state: dict[str, Any]) -> None:
        randomness.restore(state)
        for generator, saved in zip(self._generators(), state["loader"], strict=False):
            generator.set_state(saved)


def _parts(loader: object) -> Iterator[Any]:
    """A loader, what it wraps, its samplers and its dataset."""
    if loader is not None:
        yield loader
        for name in ("loader", "batch_sampler", "sampler", "dataset"):
            yield from _parts(getattr(loader, name, None))


class Batches(Generic[T]):
    """What is left of one epoch."""

    def __init__(self, progress: Progress, loader: Iterable[T], epoch: int) -> None:
        self._progress = progress
        self._loader = loader
        self._epoch = epoch
        self._used_before = progress.batch

    def __iter__(self) -> Iterator[T]:
        return self._progress.walk(self._loader, self._epoch)

    def __len__(self) -> int:
        return max(len(self._loader) - self._used_before, 0)  # type: ignore[arg-type]

    def through(self, wrap: Callable[[Iterable[T]], Iterable[T]]) -> "Batches[T]":
        return Batches(self._progress, wrap(self._loader), self._epoch)
