"""Sees each pass over a DataLoader, and which part of its dataset this rank is given."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, finalize

import torch.distributed as dist
from torch.utils import data

from ammeter.base.sites import Site
from ammeter.base.torch_private.launching import NEXT_INDICES, loader_iterator_class
from ammeter.observe.events import BackwardStarted, PassEnded, PassStarted
from ammeter.observe.records import LoaderPass, Shard
from ammeter.observe.shortened import full_length
from ammeter.observe.tracer import Tracer

_COMPARED_INDICES = 4096


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


class LoaderTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.length_was_asked = False
        self._sites: WeakKeyDictionary[Any, Site | None] = WeakKeyDictionary()
        self._passes: WeakKeyDictionary[Any, LoaderPass] = WeakKeyDictionary()  # by iterator
        self._latest: WeakKeyDictionary[Any, LoaderPass] = WeakKeyDictionary()  # by loader
        self._trained_on: WeakSet[Any] = WeakSet()
        # A script's own batch sampler: whether it gives a share is known when its pass ends.
        self._uncounted: WeakKeyDictionary[LoaderPass, Shard] = WeakKeyDictionary()
        self._early_draws: list[Any] | None = None  # workers are given batches before the pass has its record
        tracer.wrap(data.DataLoader, "__init__", self._construct)
        tracer.wrap(data.DistributedSampler, "__init__", self._construct)
        tracer.wrap(data.DataLoader, "__len__", self._length)
        tracer.wrap(data.DataLoader, "__iter__", self._iterate)
        tracer.wrap(loader_iterator_class(), "__next__", self._next)
        tracer.wrap(loader_iterator_class(), NEXT_INDICES, self._draw)
        tracer.subscribe(BackwardStarted, self._note_training)

    def _construct(self, original: Callable[..., None], made: Any, /, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        self._tracer.look(self._sites.__setitem__, made, self._tracer.site())

    def _length(self, original: Callable[..., int], loader: Any) -> int:
        self.length_was_asked = True
        return original(loader)

    def _iterate(self, original: Callable[..., Any], loader: Any) -> Any:
        early = self._early_draws = []
        try:
            iterator = original(loader)
        finally:
            self._early_draws = None
        source = self._tracer.look(self._start, loader)
        if source is None:
            return iterator
        for indices in early:
            self._note_drawn(source, indices)
        if not isinstance(iterator, loader_iterator_class()):
            return self._follow(iterator, source)
        self._passes[iterator] = source
        if not loader.persistent_workers:
            finalize(iterator, setattr, source, "ended", True)  # the script may break out of its loop
        return iterator

    def _start(self, loader: Any) -> LoaderPass:
        site = self._sites.get(loader) or self._tracer.site()
        asked = self.length_was_asked
        length = None if isinstance(loader.dataset, data.IterableDataset) else _length_of(loader)
        self.length_was_asked = asked
        in_order = isinstance(_sampler_of(loader), data.SequentialSampler)
        source = LoaderPass(site, length, full_length(loader), in_order)
        if world_size() > 1:
            source.shard = self._shard(loader, site)
            total = _length_of(loader.dataset)
            if (
                total
                and source.shard is None
                and _draws_its_own_batches(loader)
                and source.full_length is None
            ):
                self._uncounted[source] = _drawn_shard(site, loader.dataset, total, world_size(), samples=0)
        if previous := self._latest.get(loader):
            previous.ended = True
            if previous.trained:
                self._trained_on.add(loader)
        self._latest[loader] = source
        self._tracer.emit(PassStarted(self._tracer.site(), source, loader in self._trained_on))
        return source

    def _next(self, original: Callable[..., Any], iterator: Any) -> Any:
        source = self._passes.get(iterator)
        if source is None:
            return original(iterator)
        try:
            batch = original(iterator)
        except StopIteration:
            self._end(source)
            raise
        source.batches += 1
        self._tracer.source = source
        return batch

    def _draw(self, original: Callable[..., Any], iterator: Any) -> Any:
        indices = original(iterator)
        if self._early_draws is not None:
            self._early_draws.append(indices)
        elif source := self._passes.get(iterator):
            self._note_drawn(source, indices)
        return indices

    def _note_drawn(self, source: LoaderPass, batch: object) -> None:
        shard = source.shard or self._uncounted.get(source)
        if shard is None or not shard.is_drawn:
            return
        drawn = [int(i) for i in (batch if isinstance(batch, list) else [batch]) if isinstance(i, Integral)]
        shard.order = shard.order or hash(tuple(drawn))
        if len(shard.indices) < _COMPARED_INDICES:
            shard.indices += drawn
        if source.shard is None:
            shard.samples += len(drawn)

    def _follow(self, iterator: Iterator[Any], source: LoaderPass) -> Iterator[Any]:
        for batch in iterator:
            source.batches += 1
            self._tracer.source = source
            yield batch
        self._end(source)

    def _end(self, source: LoaderPass) -> None:
        if not source.ended:
            source.ended = True
            shard = self._uncounted.pop(source, None)
            batch = shard.samples // max(source.batches, 1) + 1 if shard else 0
            if shard and _is_a_share(shard.samples, shard.dataset_samples, shard.ranks, batch):
                source.shard = shard
            self._tracer.emit(PassEnded(self._tracer.site(), source))

    def _note_training(self, event: BackwardStarted) -> None:
        for forward in event.backward.forwards:
            if forward.source and forward.step == self._tracer.steps:
                forward.source.trained = True

    def _shard(self, loader: Any, site: Site | None) -> Shard | None:
        sampler, dataset, ranks = _sampler_of(loader), loader.dataset, world_size()
        total = _length_of(dataset)
        if total is None:
            return None
        surplus, shuffled = 0, False
        indices: Sequence[int]
        if isinstance(sampler, data.DistributedSampler):
            if sampler.num_replicas == 1:
                return None
            site, ranks = self._sites.get(sampler, site), sampler.num_replicas
            # A subclass may draw from a shared generator, which iterating it here would disturb.
            if type(sampler).__iter__ is not data.DistributedSampler.__iter__:
                return _drawn_shard(site, dataset, total, ranks, samples=len(sampler), is_certain=True)
            indices = list(sampler)
            surplus, shuffled = sampler.total_size - total, sampler.shuffle
        else:
            chosen = sampler.indices if isinstance(sampler, data.SubsetRandomSampler) else sampler
            if isinstance(chosen, list | range) or hasattr(chosen, "tolist"):
                indices = [int(index) for index in chosen if not isinstance(index, list | tuple)]
            elif isinstance(dataset, data.Subset) and _length_of(sampler) == total:
                indices, total = range(total), _length_of(dataset.dataset) or total
            elif _is_a_share(samples := _length_of(sampler) or 0, total, ranks, loader.batch_size or 1):
                surplus = samples * ranks - total  # if every rank has as many
                return _drawn_shard(site, dataset, total, ranks, samples=samples, surplus=surplus)
            else:
                return None
            if not _is_a_share(len(indices), total, ranks):
                return None
        identity = id(dataset)
        while isinstance(dataset, data.Subset):
            indices, dataset = [int(dataset.indices[index]) for index in indices], dataset.dataset
        low = [index for index in indices if index < _COMPARED_INDICES]
        is_certain = isinstance(sampler, data.DistributedSampler)
        return Shard(
            site,
            len(indices),
            total,
            ranks,
            surplus,
            shuffled,
            hash(tuple(indices)),
            low,
            identity,
            is_certain,
        )


def _drawn_shard(
    site: Site | None,
    dataset: object,
    total: int,
    ranks: int,
    *,
    samples: int,
    surplus: int = 0,
    is_certain: bool = False,
) -> Shard:
    return Shard(
        site=site,
        samples=samples,
        dataset_samples=total,
        ranks=ranks,
        surplus=surplus,
        shuffled=False,
        order=0,
        indices=[],
        dataset=id(dataset),
        is_certain=is_certain,
        is_drawn=True,
    )


def _is_a_share(samples: int, total: int, ranks: int, batch: int = 1) -> bool:
    """A sampler may round a rank's share to whole batches."""
    return 0 < samples < total and abs(samples - total / ranks) < batch


def _draws_its_own_batches(loader: Any) -> bool:
    return loader.batch_sampler is not None and not hasattr(loader.batch_sampler, "sampler")


def _sampler_of(loader: Any) -> Any:
    return getattr(loader.batch_sampler, "sampler", loader.sampler)


def _length_of(sized: Any) -> int | None:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return None
