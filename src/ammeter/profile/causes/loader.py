"""The GPU waits for the next batch."""

from ammeter.profile.causes.evidence import NOTABLE, Cost, of_the_step
from ammeter.profile.results import Finding
from ammeter.profile.workload import Workload


def input_bound(work: Workload) -> Finding | None:
    loader = work.loader
    # A wait that the GPU spends on the previous batch costs nothing.
    if loader is None or loader.idle_us < NOTABLE * work.step_us:
        return None
    # A forecast knows how long loading takes, but not how much of that the loop would see.
    cost = Cost(work, ((loader.what, loader.place, loader.idle_us if work.estimated else loader.host_us),))
    idle = of_the_step(work, loader.idle_us / work.step_us)
    if work.estimated:
        time = f"{loader.host_us / 1000:,.{1 if loader.host_us >= 1000 else 2}f} ms"
        message = (
            f"The loader takes {time} a step on this machine, which would leave the GPU idle for {idle}."
        )
    else:
        waiting = of_the_step(work, cost.share)
        message = f"The loop waits {waiting} for data, which leaves the GPU idle for {idle}."
    if work.loader_workers:
        fix = (
            "Raise num_workers if cores are free, and set persistent_workers=True. Otherwise decode and "
            "resize once, ahead of training, or augment on the GPU."
        )
    else:
        fix = "The DataLoader has no workers: pass num_workers=4 or more, and pin_memory=True."
    return cost.finding("input-bound", message, fix, saving_us=loader.idle_us)
