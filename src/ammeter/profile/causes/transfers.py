"""Copies between host and GPU that no kernel overlaps."""

from dataclasses import replace

from ammeter.profile.causes.evidence import NOTABLE, cost_of_kernels, of_the_step
from ammeter.profile.results import Finding
from ammeter.profile.workload import Kind, Workload


def slow_transfers(work: Workload) -> Finding | None:
    cost = replace(cost_of_kernels(work, lambda _, kernel: kernel.kind is Kind.TRANSFER), kernel_us=None)
    if cost.share < NOTABLE:
        return None
    pageable = cost_of_kernels(
        work, lambda _, kernel: kernel.kind is Kind.TRANSFER and "Pageable" in kernel.name
    )
    pin = "Most of it uses pageable memory: pass pin_memory=True. " * (pageable.time_us > cost.time_us / 2)
    return cost.finding(
        "slow-transfers",
        f"Copies to and from the GPU run alone for {of_the_step(work, cost.share)}.",
        f"{pin}Copy the next batch on a side stream, as ammeter.prefetch(loader) does, and send images "
        "as uint8.",
    )
