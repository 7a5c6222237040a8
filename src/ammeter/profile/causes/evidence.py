"""How a cause adds up its cost, decides whether it matters, and becomes a finding."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ammeter.base.sites import Site
from ammeter.profile.results import Finding, Location
from ammeter.profile.summary import file_and_line, speedup
from ammeter.profile.workload import Kernel, Operation, Place, Wait, Workload

NOTABLE = 0.05  # of the step, or of kernel time
_LEAST_STEP_SHARE = 0.01
_LOCATIONS = 3


@dataclass(frozen=True)
class Cost:
    work: Workload
    parts: tuple[tuple[str, Place, float], ...]  # what, where, and its time in the step
    kernel_us: float | None = None
    launches: float = 0.0
    operations: tuple[Operation, ...] = ()  # the costliest first

    @property
    def time_us(self) -> float:
        return sum(time for _, _, time in self.parts)

    @property
    def share(self) -> float:
        return self.time_us / self.work.step_us

    @property
    def kernel_share(self) -> float | None:
        if self.kernel_us is None:
            return None
        return self.kernel_us / (self.work.kernel_time_us or 1)

    @property
    def matters(self) -> bool:
        """A large share of kernel time counts too: it is what remains once the GPU is kept busy."""
        return self.share >= NOTABLE or (
            self.share >= _LEAST_STEP_SHARE and (self.kernel_share or 0) >= NOTABLE
        )

    def finding(self, cause: str, message: str, fix: str, saving_us: float | None = None) -> Finding:
        locations = self._locations()
        placed = next((each for each in locations if each.file or each.module), None)
        where = (placed.file, placed.line, placed.module) if placed else (None, None, None)
        gain = speedup(self.work.step_us, self.time_us if saving_us is None else max(saving_us, 0))
        return Finding(cause, message, fix, self.share, gain, self.kernel_share, *where, locations)

    def _locations(self) -> tuple[Location, ...]:
        """A model repeats its layers, so the same op on the same line counts as one location."""
        groups: dict[tuple[str, Site | None], dict[str | None, float]] = defaultdict(
            lambda: defaultdict(float)
        )
        for what, place, time in self.parts:
            if time > 0 and (what or place != Place()):
                groups[what, place.site][place.module] += time / self.work.step_us
        locations = [
            Location(
                what,
                *file_and_line(Place(site)),
                module=max(shares, key=shares.__getitem__),
                other_modules=len(shares) - 1,
                share=sum(shares.values()),
            )
            for (what, site), shares in groups.items()
        ]
        return tuple(sorted(locations, key=lambda each: -each.share)[:_LOCATIONS])


def cost_of_kernels(
    work: Workload, chosen: Callable[[Operation, Kernel], object], *, with_launches: bool = False
) -> Cost:
    """`with_launches` adds the time that the GPU waits for the host to launch them."""
    found = []
    kernel_us = launches = 0.0
    for operation in work.operations:
        if kernels := [kernel for kernel in operation.kernels if chosen(operation, kernel)]:
            found.append((operation, sum(each.wall_us + each.idle_us * with_launches for each in kernels)))
            kernel_us += sum(each.time_us for each in kernels)
            launches += sum(each.launches for each in kernels if not each.is_copy_or_fill)
    found.sort(key=lambda pair: -pair[1])
    parts = tuple((describe(operation), operation.place, time) for operation, time in found)
    return Cost(work, parts, kernel_us, launches, tuple(operation for operation, _ in found))


def cost_of_waits(work: Workload, waits: Iterable[Wait]) -> Cost:
    return Cost(work, tuple((wait.what, wait.place, wait.idle_us) for wait in waits))


def describe(operation: Operation) -> str:
    return f"{operation.op} {operation.product.text}" if operation.product else operation.op


def each_step(work: Workload) -> str:
    return "a step" if work.has_steps else "in the trace"


def of_the_step(work: Workload, share: float) -> str:
    return f"{share:.0%} of the {'step' if work.has_steps else 'trace'}"


def of_kernel_time(cost: Cost) -> str:
    return f"{'an estimated ' * cost.work.estimated}{cost.kernel_share or 0:.0%} of kernel time"


def amount(count: float, noun: str) -> str:
    figure = f"{count:,.0f}" if count >= 10 else f"{round(count, 1):g}"
    return f"{figure} {noun}{'s' * (figure != '1')}"
