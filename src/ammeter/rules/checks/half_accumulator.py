import math

from ammeter.base.sites import Site
from ammeter.observe.events import HalfSumGrew
from ammeter.rules.rule import Rule, on

_LARGE_DRIFT = 0.05
_DRIFT_WITH_STALLS = 0.01
# Past this many similar terms, a further one is under half a unit in the sum's last place.
_STALLS_BY = {"bfloat16": 512, "float16": 4096}
_LARGEST_FLOAT16 = 65504


class HalfAccumulator(Rule):
    """One line keeps adding to a 16-bit sum, and the sum overflows or drifts from an exact twin.

    Drift counts from 5%, or from 1% once eight terms have been lost whole. Where a shortened loader ends
    too early to show it, and the full one would be long enough, the finding is a note.
    """

    name = "half-accumulator"
    severity = "error"
    summary = "A running sum kept in 16 bits overflows or stops growing."
    why = (
        "A bfloat16 sum stops growing at about 256 times its terms, a float16 one at about 2048 times, "
        "and float16 overflows at 65504."
    )
    fix = (
        "Add `value.float()` or `value.item()`, so that the sum is float32 or better. "
        "`ammeter.metrics.Sum` and `Mean` never accumulate in 16 bits."
    )
    wrong = "total += output.sum()"
    right = "total += output.float().sum()"
    needs = "no sum was accumulated in 16 bits"

    def __init__(self) -> None:
        super().__init__()
        self._harmed: dict[Site | None, float] = {}

    @on(HalfSumGrew)
    def grew(self, event: HalfSumGrew) -> None:
        self.exercised = True
        overflowed = not math.isfinite(event.value)
        drifted = (event.drift > _LARGE_DRIFT and event.terms > 16) or (
            event.drift > _DRIFT_WITH_STALLS and event.stalls >= 8
        )
        if overflowed or drifted:
            if event.terms >= self._harmed.get(event.site, 0):
                self._harmed[event.site] = event.terms
                self.report(
                    event.site,
                    f"After {event.terms:,} terms this {event.dtype} sum was {event.value:.6g}, where "
                    f"the same terms add up to {event.exact:.6g}.",
                )
        elif event.full_terms and event.terms > 4 and event.site not in self._harmed:
            projected = abs(event.exact) / event.terms * event.full_terms
            if event.full_terms > _STALLS_BY[event.dtype] or (
                event.dtype == "float16" and projected > _LARGEST_FLOAT16
            ):
                message = (
                    f"This {event.dtype} sum takes a term a batch. Unless it is reset, it cannot hold "
                    f"all {event.full_terms:,} batches of the full loader."
                )
                self.report(event.site, message, severity="note")
