from collections import Counter, defaultdict
from collections.abc import Iterator

from ammeter.base.sites import Site
from ammeter.observe.events import LabelsCompared
from ammeter.rules.rule import Claim, Rule, on

_LARGE_SHARE = 0.25
_FEWEST_PAIRS = 8


class PredictionNeverMatches(Rule):
    """A model's outputs are tested for equality with labels, and over a quarter of the pairs could never be
    equal.

    That is fractions against whole-number labels, whole numbers against smoothed labels, or 0 and 1 against
    -1 and 1. Predictions that are merely wrong are no finding.
    """

    name = "prediction-never-matches"
    severity = "error"
    summary = "Labels are compared for equality with values that cannot equal them."
    why = "Accuracy reads zero, or far too low, however well the model has learned."
    fix = (
        "Turn scores into classes first: `logits > 0`, `probabilities.round()` or `argmax(dim=1)`, and "
        "compare with the unsmoothed labels. `ammeter.metrics.Accuracy` takes logits."
    )
    wrong = "correct = (logits.round().sigmoid() == labels).sum()"
    right = "correct = (logits.sigmoid().round() == labels).sum()"
    needs = "no prediction was compared with labels"

    def __init__(self) -> None:
        super().__init__()
        self._counts: defaultdict[Site | None, Counter[str]] = defaultdict(Counter)
        self._examples: dict[Site | None, LabelsCompared] = {}

    @on(LabelsCompared)
    def compared(self, event: LabelsCompared) -> None:
        self.exercised = True
        self._counts[event.site].update(pairs=event.count, impossible=event.impossible, matches=event.matches)
        if event.impossible:
            self._examples[event.site] = event

    def conclude(self) -> Iterator[Claim]:
        for site, event in self._examples.items():
            counts = self._counts[site]
            if counts["pairs"] >= _FEWEST_PAIRS and counts["impossible"] > _LARGE_SHARE * counts["pairs"]:
                prediction, label = event.example
                yield self.claim(
                    site,
                    f"{counts['impossible']:,} of {counts['pairs']:,} comparisons set values such as "
                    f"{prediction:.4g} against labels such as {label:.4g}, "
                    f"which they can never equal; {counts['matches']:,} matched.",
                    explains=("logit-threshold",) if event.rounded_at else (),
                )
