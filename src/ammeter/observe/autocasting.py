"""Sees autocast regions, the precision that products really ran in, and the cache of cast weights."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, ref

import torch

from ammeter.base.sites import Site, outside_caller
from ammeter.base.torch_private.observing import autocast_request, graph_task_id
from ammeter.base.torch_private.training import version
from ammeter.observe.events import (
    AutocastMade,
    BackwardStarted,
    CachedCastMisused,
    OptimizerStep,
    ProductsRan,
)
from ammeter.observe.modes import EXPLICIT_CASTS
from ammeter.observe.records import AutocastRegion
from ammeter.observe.tracer import Operation, Tracer
from ammeter.observe.values import HALF_TYPES, dtype_name

PRODUCTS = (
    "mm addmm bmm baddbmm addbmm mv addmv convolution _convolution _trilinear mkldnn_rnn_layer _cudnn_rnn "
    "_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention "
    "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention"
).split()


@dataclass(eq=False)
class _Entry:
    region: AutocastRegion
    site: Site | None


@dataclass(frozen=True)
class _CachedCast:
    weight: "ref[torch.Tensor]"
    version: int
    updates: int
    outermost: _Entry


class _Open(threading.local):
    def __init__(self) -> None:
        self.entries: list[_Entry] = []


class AutocastTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._regions: WeakKeyDictionary[Any, AutocastRegion] = WeakKeyDictionary()
        self._by_site: dict[tuple[Any, ...], AutocastRegion] = {}
        self._open = _Open()
        self._products: Counter[tuple[AutocastRegion | None, torch.dtype, bool]] = Counter()
        self._updates: Counter[Any] = Counter()  # applied steps of each optimizer
        tracer.wrap(torch.autocast, "__init__", self._construct)
        tracer.wrap(torch.autocast, "__enter__", self._enter)
        tracer.wrap(torch.autocast, "__exit__", self._exit)
        tracer.on_operations(["_to_copy"], self._note_cast)
        tracer.on_operations(PRODUCTS, self._note_product)
        tracer.subscribe(BackwardStarted, lambda event: self.flush())
        tracer.subscribe(OptimizerStep, self._count_update)

    @property
    def region(self) -> AutocastRegion | None:
        """The region that is casting now."""
        entries = self._open.entries
        return entries[-1].region if entries and entries[-1].region.enabled else None

    def flush(self) -> None:
        products, self._products = self._products, Counter()
        for (region, dtype, with_grad), count in products.items():
            self._tracer.emit(ProductsRan(None, region, dtype_name(dtype), with_grad, count))

    def _construct(self, original: Callable[..., None], made: Any, /, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        self._tracer.look(self._region_of, made)

    def _region_of(self, made: Any) -> AutocastRegion:
        if region := self._regions.get(made):
            return region
        enabled, dtype = autocast_request(made)
        is_users = graph_task_id() < 0 and self._tracer.called_by_user()
        key = (self._tracer.site(), enabled and dtype in HALF_TYPES, dtype_name(dtype), is_users)
        if key not in self._by_site:
            self._by_site[key] = AutocastRegion(*key)
            self._tracer.emit(AutocastMade(key[0], self._by_site[key]))
        self._regions[made] = self._by_site[key]
        return self._by_site[key]

    def _enter(self, original: Callable[..., Any], made: Any) -> Any:
        result = original(made)
        region = self._tracer.look(self._region_of, made)
        if region:
            region.entered = True
            # A decorator is entered at each call of its function, but stands where it was made.
            is_decorator = not self._tracer.user.path(outside_caller().f_code.co_filename)
            self._open.entries.append(_Entry(region, region.site if is_decorator else self._tracer.site()))
        return result

    def _exit(self, original: Callable[..., Any], made: Any, *exception: Any) -> Any:
        if self._open.entries:
            self._open.entries.pop()
        return original(made, *exception)

    def _count_update(self, event: OptimizerStep) -> None:
        if not event.skipped:
            self._updates[event.optimizer] += 1

    def _updates_of(self, weight: torch.Tensor) -> int:
        return self._updates[self._tracer.holders.get(id(weight))]

    def _note_cast(self, operation: Operation) -> None:
        weight = operation.args[0]
        is_autocasts = self.region is not None and self._tracer.thread.function not in EXPLICIT_CASTS
        if is_autocasts and operation.out.weight == id(weight) and operation.result.dtype in HALF_TYPES:
            outermost = self._open.entries[0]
            operation.out.cast = _CachedCast(
                ref(weight), version(weight), self._updates_of(weight), outermost
            )

    def _note_product(self, operation: Operation) -> None:
        if not isinstance(operation.result, torch.Tensor):
            return
        self._products[self.region, operation.result.dtype, operation.out.differentiable] += 1
        entries = self._open.entries
        for argument, origin in zip(operation.args, operation.origins, strict=True):
            cast = origin.cast
            if cast is None or not entries or cast.outermost is not entries[0]:
                continue
            weight = cast.weight()
            if weight is None:
                continue
            missed = self._updates_of(weight) - cast.updates
            if missed or version(weight) != cast.version:
                self._tracer.emit(
                    CachedCastMisused(entries[0].site, "stale", self._tracer.site(), missed or 1)
                )
            elif weight.requires_grad and not argument.requires_grad and torch.is_grad_enabled():
                self._tracer.emit(CachedCastMisused(entries[0].site, "no-grad", self._tracer.site(), 0))
