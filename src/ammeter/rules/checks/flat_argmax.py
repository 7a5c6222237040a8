from ammeter.observe.events import LabelsCompared
from ammeter.rules.rule import Rule, on


class FlatArgmax(Rule):
    """`argmax` with no `dim` turns a batch of scores into one index, which is then compared with a batch of
    labels.
    """

    name = "flat-argmax"
    severity = "error"
    summary = "`argmax` with no `dim` over a batch of scores is compared with labels."
    why = (
        "The result is one position in the flattened batch, not a class for each sample, so accuracy is "
        "near zero or at chance."
    )
    fix = "Name the class dimension: `argmax(dim=1)`. `ammeter.metrics.Accuracy` takes the logits."
    wrong = "correct = (logits.argmax() == labels).sum()"
    right = "correct = (logits.argmax(dim=1) == labels).sum()"
    needs = "no prediction was compared with labels"

    @on(LabelsCompared)
    def compared(self, event: LabelsCompared) -> None:
        self.exercised = True
        if event.scores_shape and event.flat_argmax not in self._claims:
            self.report(
                event.flat_argmax,
                f"Scores of shape {list(event.scores_shape)} became the single index "
                f"{event.example[0]:.0f}, which was compared with {event.count} labels.",
                related=[(event.site, "the comparison")],
            )
