from ammeter.observe.events import BroadcastReduced, ForwardRan
from ammeter.rules.rule import Rule, on


class SilentBroadcast(Rule):
    """Predictions and targets of shapes `[N, 1]` and `[N]` are combined, and the `[N, N]` result is reduced
    whole.

    Pairs built on purpose stay quiet: labels against labels, outputs against outputs, or a result that goes
    through a mask, a kernel or a reduction along one axis.
    """

    name = "silent-broadcast"
    severity = "error"
    summary = "Predictions and targets of shapes `[N, 1]` and `[N]` meet in a loss or a metric."
    why = (
        "Every prediction is set against every target. A loss then teaches the model to predict the "
        "mean, and a metric measures chance."
    )
    fix = (
        "Give both the same shape, with `prediction.squeeze(1)` or `target.unsqueeze(1)`. "
        "`ammeter.metrics.Accuracy` refuses shapes that would broadcast."
    )
    wrong = "loss = ((model(x) - y) ** 2).mean()"
    right = "loss = ((model(x).squeeze(1) - y) ** 2).mean()"
    needs = "no model ran"

    @on(ForwardRan)
    def ran(self, event: ForwardRan) -> None:
        self.exercised = True

    @on(BroadcastReduced)
    def reduced(self, event: BroadcastReduced) -> None:
        first, second = map(list, event.shapes)
        if event.site not in self._claims:
            self.report(
                event.site,
                f"Shapes {first} and {second} were broadcast to {list(event.result)}, and all of that "
                "went into one figure.",
            )
