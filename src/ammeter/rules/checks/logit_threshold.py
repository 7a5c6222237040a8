from collections.abc import Iterator
from dataclasses import replace

from ammeter.base.sites import Site
from ammeter.observe.events import OutputThresholded, OutputUsed
from ammeter.rules.rule import Claim, Rule, on


class LogitThreshold(Rule):
    """A layer's raw output, which the script elsewhere treats as logits, is rounded or cut at a
    probability.

    A probability here is a round number between 0 and 1, such as 0.5. A cut at 0, a sweep that goes outside
    that range, and outputs that are also trained by regression are fine.
    """

    name = "logit-threshold"
    severity = "warning"
    summary = "Raw logits are thresholded or rounded as though they were probabilities."
    why = (
        "A logit of 0.5 is a probability of 0.62, so the predictions lean to the negative class and the "
        "metric is wrong. A rounded logit need not be 0 or 1 at all."
    )
    fix = (
        "Apply `sigmoid()` before the threshold, or cut the logits at 0. `ammeter.metrics.Accuracy` "
        "takes logits."
    )
    wrong = "predicted = logits > 0.5"
    right = "predicted = logits.sigmoid() > 0.5"
    needs = "no raw output was thresholded"

    def __init__(self) -> None:
        super().__init__()
        self._logits: set[int] = set()
        self._not_logits: set[int] = set()
        self._sweeps: set[Site | None] = set()
        self._cuts: dict[tuple[Site | None, int], OutputThresholded] = {}

    @on(OutputUsed)
    def used(self, event: OutputUsed) -> None:
        (self._logits if event.as_logits else self._not_logits).add(event.layer)

    @on(OutputThresholded)
    def thresholded(self, event: OutputThresholded) -> None:
        self.exercised = True
        threshold = event.threshold
        if threshold is not None and not (0 < threshold < 1 and abs(threshold - round(threshold, 2)) < 1e-6):
            self._sweeps.add(event.site)
        elif known := self._cuts.get((event.site, event.layer)):
            differently = known.decided_differently + event.decided_differently
            self._cuts[event.site, event.layer] = replace(
                event, count=known.count + event.count, decided_differently=differently
            )
        else:
            self._cuts[event.site, event.layer] = event

    def conclude(self) -> Iterator[Claim]:
        for (site, layer), cut in self._cuts.items():
            if layer in self._logits - self._not_logits and site not in self._sweeps:
                action = "rounded" if cut.threshold is None else f"cut at {cut.threshold:g}"
                yield self.claim(
                    site,
                    f"Logits were {action}. {cut.decided_differently:,} of {cut.count:,} predictions "
                    "differ from what their probabilities would give.",
                )
