"""Collectives that no computation hides."""

from ammeter.profile.causes.evidence import NOTABLE, cost_of_kernels, of_kernel_time, of_the_step
from ammeter.profile.results import Finding
from ammeter.profile.workload import Kind, Workload


def exposed_communication(work: Workload) -> Finding | None:
    cost = cost_of_kernels(work, lambda _, kernel: kernel.kind is Kind.COMMUNICATION)
    if cost.share < NOTABLE:
        return None
    computing_us = sum(kernel.wall_us for kernel in work.kernels) - cost.time_us
    opening = "The run is communication-bound: collectives" if cost.time_us > computing_us else "Collectives"
    return cost.finding(
        "exposed-communication",
        f"{opening} take {of_kernel_time(cost)}, and for {of_the_step(work, cost.share)} nothing else runs. "
        "That includes waiting for slower ranks.",
        "Communicate less often (a larger batch, or accumulation under no_sync()), send 16 bits (DDP's "
        "bf16_compress_hook), and overlap your own collectives with async_op=True.",
    )
