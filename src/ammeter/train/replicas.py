"""How a stepper works with the other ranks that train the same parameters, under DDP or FSDP2."""

from collections.abc import Iterator, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ammeter.base.torch_private import training as private
from ammeter.train.ranks import Group, live_wrappers
from ammeter.train.sharding import is_sharded

_BUCKET_ELEMENTS = 2**23


class _ForwardPasses:
    """A hook that notes whether DDP will average the next backward pass. The forward pass decides that."""

    def __init__(self) -> None:
        self.last_reduces = False
        self.any_reduces = False

    def __call__(self, wrapper: DistributedDataParallel, args: object) -> None:
        if torch.is_grad_enabled():
            self.last_reduces = private.reduces_gradients(wrapper)
            self.any_reduces |= self.last_reduces


class Replicas:
    """Finds the wrappers and meshes that `parameters` belong to. False if there are none."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._wrappers: list[DistributedDataParallel] = []
        self._group_of: dict[int, Group] = {}
        ours = {id(parameter) for parameter in parameters}
        for wrapper in live_wrappers():
            if shared := ours.intersection(map(id, wrapper.parameters())):
                self._wrappers.append(wrapper)
                self._group_of.update(dict.fromkeys(shared, wrapper.process_group))
        meshes = dict.fromkeys(parameter.device_mesh for parameter in parameters if is_sharded(parameter))
        groups = [self._group_of[id(p)] for p in parameters if id(p) in self._group_of]
        self._groups = list(dict.fromkeys([*groups, *(g for mesh in meshes for g in mesh.get_all_groups())]))
        self._sharded = bool(meshes)
        self._all_replicated = len(self._group_of) == len(ours)
        self._passes = [self._passes_of(wrapper) for wrapper in self._wrappers]
        self._unseen_forward = True  # one may have run before the hooks were there
        self.averaged = True

    @staticmethod
    def _passes_of(wrapper: DistributedDataParallel) -> _ForwardPasses:
        for hook in private.forward_pre_hooks(wrapper):
            if isinstance(hook, _ForwardPasses):  # an earlier stepper's
                return hook
        passes = _ForwardPasses()
        wrapper.register_forward_pre_hook(passes)
        return passes

    def __bool__(self) -> bool:
        return bool(self._groups)

    @property
    def gradients_are_views(self) -> bool:
        return any(wrapper.gradient_as_bucket_view for wrapper in self._wrappers)

    def hold(self, held: bool) -> None:
        """Keep the gradients of the coming forward passes on their own rank, or stop doing so."""
        for wrapper in self._wrappers:
            if not wrapper.static_graph:  # which fails under no_sync in its first iteration
                private.set_reduces_gradients(wrapper, not held)

    def may_reduce(self) -> bool:
        """Whether the coming backward pass might mix this rank's gradients with the others'."""
        return self._sharded or self._unseen_forward or any(passes.any_reduces for passes in self._passes)

    def backward_done(self) -> None:
        self.averaged = all(passes.last_reduces for passes in self._passes)
        self._unseen_forward = False
        for passes in self._passes:
            passes.last_reduces = passes.any_reduces = False

    def mean(self, value: Tensor) -> Tensor:
        value = value.clone()
        for group in self._groups:
            dist.all_reduce(value, group=group)
            value /= dist.get_world_size(group)
        return value

    def agree(self, flag: Tensor) -> None:
        """Raise a flag everywhere if any rank raised it. DDP's gradients are the same everywhere already."""
        if not self._all_replicated:
            for group in self._groups:
                dist.all_reduce(flag, dist.ReduceOp.MAX, group=group)

    def average(self, parameters: Sequence[Tensor], holders: Sequence[Tensor]) -> None:
        """Do the averaging that DDP was kept from. `holders` have the gradients of `parameters`."""
        for group in self._groups:
            pairs = zip(parameters, holders, strict=True)
            members = [h for p, h in pairs if p.requires_grad and self._group_of.get(id(p)) is group]
            for bucket in _buckets(members):
                _average(bucket, group)
        for wrapper in self._wrappers:  # as after any other synchronised step
            private.set_broadcasts_buffers(wrapper, True)


def _buckets(parameters: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    bucket: list[Tensor] = []
    size = 0
    for parameter in parameters:
        if parameter.grad is not None and parameter.grad.is_sparse:
            yield [parameter]
            continue
        kind = (parameter.dtype, parameter.device)
        if bucket and (size >= _BUCKET_ELEMENTS or kind != (bucket[0].dtype, bucket[0].device)):
            yield bucket
            bucket, size = [], 0
        bucket.append(parameter)
        size += parameter.numel()
    if bucket:
        yield bucket


def _average(bucket: list[Tensor], group: Group) -> None:
    first = bucket[0]
    if first.grad is not None and first.grad.is_sparse:
        first.grad = first.grad / dist.get_world_size(group)
        dist.all_reduce(first.grad, group=group)
        return
    # A parameter that only other ranks used gets their gradient; one that nobody used keeps None.
    pieces = [p.new_zeros(p.numel()) if p.grad is None else p.grad.reshape(-1) for p in bucket]
    used = torch.tensor([p.grad is not None for p in bucket], dtype=first.dtype)
    flat = torch.cat([*pieces, used.to(first.device, non_blocking=True)]).div_(dist.get_world_size(group))
    dist.all_reduce(flat, group=group)
    *means, used = flat.split([*(p.numel() for p in bucket), len(bucket)])
    used_anywhere = used.tolist() if any(p.grad is None for p in bucket) else [True] * len(bucket)
    for parameter, mean, is_used in zip(bucket, means, used_anywhere, strict=True):
        if is_used:
            if parameter.grad is None:
                parameter.grad = torch.empty_like(parameter)
            parameter.grad.copy_(mean.view(parameter.shape))
