import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from ammeter.base.sites import Site
from ammeter.dataflow.subscriptions import on
from ammeter.dataflow.tags import Cut, origin_of
from ammeter.dataflow.values import scalar_of
from ammeter.loop.events import Crashed, LossGraph, OptimizerStep
from ammeter.loop.records import Forward, Model
from ammeter.rules.loss.terms import DeadTerm, Terms
from ammeter.rules.rule import Rule, plural

_STEPS_TO_INFER = 3


@dataclass(frozen=True)
class _Disconnected:
    """The loss depends on these models' outputs, yet its gradient reaches none of their weights."""

    site: Site | None
    cut_at: Site | None
    models: tuple[Model, ...]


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
        "`no_grad`, NumPy or hard threshold on the way. Give `autograd.grad` `create_graph=True`."
    )
    wrong = "loss = mse + np.abs(np.fft.fft(output.detach().cpu().numpy())).mean()"
    right = "loss = mse + torch.fft.fft(output.float()).abs().mean()"
    needs = "no backward pass ran"
    uses = (Terms,)

    def start(self) -> None:
        self._passes: Counter[Site | None] = Counter()
        self._values: defaultdict[Site | None, set[float]] = defaultdict(set)
        self._disconnected: _Disconnected | None = None

    @on(LossGraph)
    def backward(self, graph: LossGraph) -> None:
        if graph.backward is None:
            return
        self.exercised = True
        for root in graph.roots:
            for dead in Terms.dead_in(root):
                self._note_dead(dead, (scalar_of(root) or math.nan) / (graph.backward.scale or 1.0))
            origin, reached = origin_of(root), graph.backward.parameters
            cut = origin.newest(Cut)
            apart = [f for f in origin.all(Forward) if f.model.parameters.isdisjoint(reached)]
            missed = tuple({f.model for f in apart if f.is_live and f.model.parameters})
            if missed or (cut and cut.inferred and not graph.leaves):
                self._disconnected = _Disconnected(graph.backward.site, cut.site if cut else None, missed)

    def _note_dead(self, dead: DeadTerm, loss: float) -> None:
        self._passes[dead.site] += 1
        values = self._values[dead.site]
        if len(values) < _STEPS_TO_INFER:
            values.add(dead.value)
        if len(values) == _STEPS_TO_INFER or not (dead.cut and dead.cut.inferred):
            self.report(
                dead.site,
                "A term added here depends on the model and gave no gradient in "
                f"{plural(self._passes[dead.site], 'backward pass', 'backward passes')}."
                + f" It was last {dead.value:.4g}, in a loss of {loss:.4g}."
                * (self.loop.has_values and math.isfinite(loss)),
                related=[(dead.cut.site if dead.cut else None, "its gradient is cut here")],
                explains=("loss-not-backpropagated", "gradient-never-arrives"),
            )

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

    def _report_whole(self, lost: _Disconnected, outcome: str, fatal: bool = False) -> None:
        self.report(
            lost.cut_at or lost.site,
            f"The loss depends on the model's output, but its gradient does not reach the model, {outcome}.",
            related=[(lost.site, "the backward pass")],
            explains=("loss-not-backpropagated", "gradient-never-arrives"),
            fatal=fatal,
        )
