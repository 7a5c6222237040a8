"""The GPU waits for the host: for its launches, after its syncs, or while it does something else."""

from ammeter.profile.causes.evidence import NOTABLE, Cost, amount, cost_of_waits, each_step, of_the_step
from ammeter.profile.results import Finding
from ammeter.profile.workload import Place, Workload

# Every run has some of these, and the profiler adds its own.
_IDLE_SHARE = 0.15


def launch_bound(work: Workload) -> Finding | None:
    if work.launch_idle_us < _IDLE_SHARE * work.step_us or not work.kernel_count:
        return None
    parts = [
        (each.op, each.place, sum(kernel.idle_us for kernel in each.kernels)) for each in work.operations
    ]
    parts.append(("", Place(), work.launch_idle_us - sum(time for _, _, time in parts)))
    cost = Cost(work, tuple(parts))
    launches = work.kernel_count
    mean_us = work.kernel_time_us / launches
    return cost.finding(
        "launch-bound",
        f"The GPU finishes kernels faster than the host launches them ({amount(launches, 'kernel')} "
        f"{each_step(work)}, {mean_us:.0f} µs each), and idles between them for "
        f"{of_the_step(work, cost.share)}. Lower precision does not shorten that.",
        'Use a larger batch, or torch.compile(model, mode="reduce-overhead"), which fuses kernels and '
        "replays them as a CUDA graph.",
    )


def host_syncs(work: Workload) -> Finding | None:
    cost = cost_of_waits(work, work.syncs)
    if cost.share < NOTABLE:
        return None
    count = sum(sync.count for sync in work.syncs)
    how_often = f" ({amount(count, 'sync')} {each_step(work)})" if count else ""
    return cost.finding(
        "host-syncs",
        f"The host stops for the GPU{how_often} and loses its lead, so the GPU then idles for "
        f"{of_the_step(work, cost.share)}.",
        "Keep running sums on the GPU and call .item() or .cpu() only when you log. Copy batches with "
        "pin_memory=True and non_blocking=True. GradScaler.step does not sync with a fused=True optimizer.",
    )


def host_work(work: Workload) -> Finding | None:
    cost = cost_of_waits(work, work.stalls)
    if cost.share < _IDLE_SHARE:
        return None
    count = sum(stall.count for stall in work.stalls)
    return cost.finding(
        "host-work",
        f"For {of_the_step(work, cost.share)} the host is busy outside any DataLoader and launches nothing "
        f"({amount(count, 'long gap')} {each_step(work)}).",
        "Prepare data in DataLoader workers or on the GPU, and do the rest (logging, saving) less often.",
    )
