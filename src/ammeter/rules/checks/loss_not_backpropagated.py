from collections import Counter
from collections.abc import Iterator

from ammeter.base.sites import Site
from ammeter.observe.events import LossComputed, LossDifferentiated, OptimizerStep
from ammeter.rules.rule import Claim, Rule, on


class LossNotBackpropagated(Rule):
    """One of torch's loss functions is called with gradients on in every training step, and no backward
    pass covers it.
    """

    name = "loss-not-backpropagated"
    severity = "note"
    summary = "A loss is computed with gradients in every training step and reaches no `backward`."
    why = (
        "If it was meant to train the model, it does not. If it is only logged, its graph is built for "
        "nothing."
    )
    fix = "Add it to the loss that is backpropagated, or compute it under `torch.no_grad()`."
    wrong = """
        auxiliary = F.mse_loss(features, target)
        main.backward()
    """
    right = """
        auxiliary = F.mse_loss(features, target)
        (main + auxiliary).backward()
    """
    needs = "none of torch's loss functions was called in training"

    def __init__(self) -> None:
        super().__init__()
        self._pending: dict[Site | None, str] = {}
        self._steps_with: Counter[tuple[Site | None, str]] = Counter()
        self._covered: set[Site | None] = set()
        self._steps = 0

    @on(LossComputed)
    def computed(self, event: LossComputed) -> None:
        self.exercised = True
        self._pending[event.site] = event.function

    @on(LossDifferentiated)
    def differentiated(self, event: LossDifferentiated) -> None:
        self._covered.add(event.site)

    @on(OptimizerStep)
    def stepped(self, event: OptimizerStep) -> None:
        self._steps = max(self._steps, event.optimizer.steps)
        self._steps_with.update(self._pending.items())
        self._pending.clear()

    def conclude(self) -> Iterator[Claim]:
        for (site, function), steps in self._steps_with.items():
            if site not in self._covered and steps >= self._steps > 2:
                yield self.claim(
                    site,
                    f"This {function} was computed with gradients in all {self._steps} steps, and "
                    "reached no backward pass.",
                )
