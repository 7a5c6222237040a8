from collections import Counter, defaultdict

from ammeter.base.sites import Site
from ammeter.observe.events import BackwardStarted, Crashed, DeadTermInLoss, LossDisconnected, OptimizerStep
from ammeter.rules.rule import Rule, on, plural

_STEPS_TO_INFER = 3


class LossTermDetached(Rule):
    """A scalar that depends on the model being trained, and has no gradient, is added into the loss.

    It also fires when the whole loss is cut off from the model that an optimizer then steps. A value that
    came back from outside torch counts if the model's output had just gone there and the value keeps
    changing. Detached targets, baselines and stabilisers, which also feed a term that has a gradient, are
    fine.
    """

    name = "loss-term-detached"
    severity = "error"
    summary = "A term of the loss depends on the model's output but gives no gradient."
    why = "The term shows in the logged loss, yet the model never learns from it."
    fix = (
        "Compute the term with torch operations on the output itself, with no `detach`, `item`, "
        "`no_grad`, NumPy or hard threshold on the way."
    )
    wrong = "loss = mse + np.abs(np.fft.fft(output.detach().cpu().numpy())).mean()"
    right = "loss = mse + torch.fft.fft(output.float()).abs().mean()"
    needs = "no backward pass ran"

    def __init__(self) -> None:
        super().__init__()
        self._passes: Counter[Site | None] = Counter()
        self._values: defaultdict[Site | None, set[float]] = defaultdict(set)
        self._disconnected: LossDisconnected | None = None

    @on(BackwardStarted)
    def backward(self, event: BackwardStarted) -> None:
        self.exercised = True

    @on(DeadTermInLoss)
    def dead(self, event: DeadTermInLoss) -> None:
        self._passes[event.site] += 1
        values = self._values[event.site]
        if len(values) < _STEPS_TO_INFER:
            values.add(event.value)
        if len(values) == _STEPS_TO_INFER or not event.inferred:
            self.report(
                event.site,
                "A term added here depends on the model and gave no gradient in "
                f"{plural(self._passes[event.site], 'backward pass', 'backward passes')}. "
                f"It was last {event.value:.4g}, in a loss of {event.loss:.4g}.",
                related=[(event.cut_at, "its gradient is cut here")],
                explains=("loss-not-backpropagated",),
            )

    @on(LossDisconnected)
    def disconnected(self, event: LossDisconnected) -> None:
        self._disconnected = event

    @on(OptimizerStep)
    def stepped(self, event: OptimizerStep) -> None:
        lost, self._disconnected = self._disconnected, None
        if (
            lost
            and not event.with_gradient
            and any(not m.parameters.isdisjoint(event.optimizer.parameters) for m in lost.models)
        ):
            self._report_whole(lost, f"so {event.optimizer.name} stepped with no gradient at all")

    @on(Crashed)
    def crashed(self, event: Crashed) -> None:
        lost = self._disconnected
        if lost and lost.site == event.site and "does not require grad" in event.text:
            self._report_whole(lost, "so backward raised an error", fatal=True)
        elif lost and lost.cut_at and "No inf checks were recorded" in event.text:
            self._report_whole(lost, "so the scaler found no gradients and raised an error", fatal=True)

    def _report_whole(self, lost: LossDisconnected, outcome: str, fatal: bool = False) -> None:
        self.report(
            lost.cut_at or lost.site,
            f"The loss depends on the model's output, but its gradient does not reach the model, {outcome}.",
            related=[(lost.site, "the backward pass")],
            explains=("loss-not-backpropagated",),
            fatal=fatal,
        )
