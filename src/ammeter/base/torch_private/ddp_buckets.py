"""Saves and restores the layout of DDP's gradient buckets.

DDP lays its buckets out anew after its first backward pass, in the order in which the gradients came. From
three ranks on, an element's place in its bucket decides the order of summation, and so the last bit.
"""

import torch
from torch.nn.parallel import DistributedDataParallel


def _has_a_layout_to_keep(wrapper: DistributedDataParallel) -> bool:
    # The others never change their layout, or would be upset by a backward pass with no forward pass.
    special = wrapper.find_unused_parameters or wrapper.static_graph or wrapper._comm_hooks
    sparse = any(getattr(module, "sparse", False) is True for module in wrapper.modules())
    return wrapper.process_group.size() > 2 and not special and not sparse


def _rebuild_if_due(wrapper: DistributedDataParallel) -> None:
    if wrapper.reducer._rebuild_buckets():
        wrapper._has_rebuilt_buckets = True


def gradient_order(wrapper: DistributedDataParallel) -> list[str] | None:
    """The names of the parameters, bucket by bucket, or None before the first backward pass. A collective."""
    if not _has_a_layout_to_keep(wrapper):
        return None
    _rebuild_if_due(wrapper)
    if not wrapper._has_rebuilt_buckets:
        return None
    names = {id(parameter): name for name, parameter in wrapper.module.named_parameters()}
    return [
        names[id(p)] for bucket in wrapper.reducer._get_zeros_like_grad_buckets() for p in bucket.parameters()
    ]


def restore_gradient_order(wrapper: DistributedDataParallel, order: list[str]) -> None:
    """Show DDP a backward pass whose gradients come in this order. A collective."""
    trained = {name: p for name, p in wrapper.module.named_parameters() if p.requires_grad}
    if not _has_a_layout_to_keep(wrapper) or wrapper._has_rebuilt_buckets or trained.keys() != set(order):
        return
    gradients = [parameter.grad for parameter in trained.values()]
    wrapper.zero_grad()
    wrapper.reducer.prepare_for_forward()
    wrapper.reducer.prepare_for_backward([])
    with torch.enable_grad():  # autograd runs the newest operation first
        sums = [trained[name].sum() for name in reversed(order)]
    torch.autograd.backward(sums, [torch.zeros_like(total) for total in sums])
    wrapper.zero_grad()
    _rebuild_if_due(wrapper)
    for parameter, gradient in zip(trained.values(), gradients, strict=True):
        parameter.grad = gradient
