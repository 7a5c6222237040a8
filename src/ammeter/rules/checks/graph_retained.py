from ammeter.observe.events import GraphsRetained, OptimizerStep
from ammeter.rules.rule import Rule, on


class GraphRetained(Rule):
    """The autograd graphs of five or more finished steps are alive at once, held by a running sum or a
    container.
    """

    name = "graph-retained"
    severity = "warning"
    summary = "A value kept across steps holds each step's autograd graph."
    why = "Memory grows with every step until the value is dropped, and a long epoch can run out of it."
    fix = "Keep `loss.detach()` or `loss.item()`. `ammeter.metrics.Mean` holds no graph."
    wrong = "total += loss"
    right = "total += loss.detach()"
    needs = "fewer than six steps ran"

    @on(OptimizerStep)
    def stepped(self, event: OptimizerStep) -> None:
        self.exercised |= event.optimizer.steps > 5

    @on(GraphsRetained)
    def retained(self, event: GraphsRetained) -> None:
        self.report(
            event.site,
            f"This puts a tensor with its graph into {event.holder}, which held the graphs of "
            f"{event.steps} finished steps at once.",
        )
