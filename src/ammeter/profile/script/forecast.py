"""Plays a recorded step on a model of a host and a GPU, which work side by side until one waits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ammeter.hardware.gpus import Gpu
from ammeter.profile.script.costs import HOST_US_PER_OP, kernels_of, launch_shares
from ammeter.profile.script.record import Call, LoaderRate, RecordedStep
from ammeter.profile.workload import Kernel, Kind, Operation, Wait, Workload


def forecast(step: RecordedStep, loader: LoaderRate | None, gpu: Gpu) -> Workload:
    counts = Counter(step.calls)
    launches = launch_shares(counts)
    kernels = {call: kernels_of(call, launches[call], gpu) for call in counts}
    gpu_us = {call: sum(kernel.time_us for kernel in each) for call, each in kernels.items()}
    working = [call for call in step.calls if call.kind != "sync"]

    # Each wait is charged with what it adds to the step before it.
    busy = sum(gpu_us[call] for call in working)
    launched = _step_us(working, launches, gpu_us, 0)
    synced = _step_us(step.calls, launches, gpu_us, 0)
    fed, loading = synced, None
    if loader and step.batches:
        loading_us = step.batches * loader.seconds_per_batch * 1e6
        fed = (
            max(synced, loading_us) if loader.workers else _step_us(step.calls, launches, gpu_us, loading_us)
        )
        loading = Wait("DataLoader", loader.place, step.batches, loading_us, fed - synced)

    idle_per_launch = (launched - busy) / (sum(launches[call] for call in working) or 1)
    syncs = {call: count for call, count in counts.items() if call.kind == "sync"}
    per_sync = (synced - launched) / (sum(syncs.values()) or 1)
    return Workload(
        step_us=fed,
        operations=tuple(
            _operation(call, count, kernels[call], idle_per_launch * launches[call])
            for call, count in counts.items()
            if call.kind != "sync"
        ),
        loader=loading,
        loader_workers=bool(loader and loader.workers),
        syncs=tuple(Wait(call.op, call.place, n, n * per_sync, n * per_sync) for call, n in syncs.items()),
        launch_idle_us=launched - busy,
        gpu=gpu,
        capability=gpu.capability,
        estimated=True,
    )


def _step_us(
    calls: Sequence[Call], launches: dict[Call, float], gpu_us: dict[Call, float], loading_us: float
) -> float:
    """The time of a step in a long run."""
    times = [
        (None if call.kind == "sync" else launches[call] * HOST_US_PER_OP, gpu_us[call]) for call in calls
    ]
    if all(launch is not None for launch, _ in times):
        return max(loading_us + sum(launch or 0 for launch, _ in times), sum(time for _, time in times))
    host = gpu = previous = 0.0
    for _ in range(2):  # after one sync, every step repeats the one before
        previous = host
        host += loading_us
        for launch, time in times:
            if launch is None:
                host = max(host, gpu)
            else:
                host += launch
                gpu = max(gpu, host) + time
    return host - previous


def _operation(call: Call, count: int, kernels: list[Kernel], idle_us: float) -> Operation:
    scaled = tuple(
        replace(
            kernel,
            launches=count * kernel.launches,
            time_us=count * kernel.time_us,
            wall_us=count * kernel.wall_us,
            idle_us=0.0 if kernel.kind is Kind.LAYOUT else count * idle_us,
        )
        for kernel in kernels
    )
    op = f"_foreach_{call.op}" if call.batched and call.optimizer else call.op
    return Operation(
        op,
        call.place,
        count,
        scaled,
        call.shape,
        call.product,
        kernels[0].precision,
        call.backward,
        call.cast,
        call.optimizer,
    )
