from collections import Counter

from ammeter.base.sites import Site
from ammeter.observe.events import ActivatedTwice, BackwardStarted
from ammeter.rules.rule import Rule, on, plural


class DoubleActivation(Rule):
    """The result of a sigmoid or softmax goes straight into a loss, or an activation, that applies one
    again.

    `log_softmax` before `CrossEntropyLoss` is harmless and is not reported; nor are probabilities as
    targets.
    """

    name = "double-activation"
    severity = "error"
    summary = "A sigmoid or softmax output goes into a loss that applies it again."
    why = (
        "Values between 0 and 1 are taken for logits, so the model can never be confident, the loss has "
        "a high floor and the gradients are weak."
    )
    fix = "Give the loss the raw logits. Apply the sigmoid or softmax only where you need probabilities."
    wrong = "loss = F.cross_entropy(logits.softmax(dim=1), labels)"
    right = "loss = F.cross_entropy(logits, labels)"
    needs = "no backward pass ran"

    def __init__(self) -> None:
        super().__init__()
        self._passes: Counter[Site | None] = Counter()

    @on(BackwardStarted)
    def backward(self, event: BackwardStarted) -> None:
        self.exercised = True

    @on(ActivatedTwice)
    def twice(self, event: ActivatedTwice) -> None:
        self._passes[event.site] += 1
        self.report(
            event.site,
            f"This applies a {event.second} to values that had already been through a {event.first}, "
            f"in {plural(self._passes[event.site], 'backward pass', 'backward passes')}.",
            related=[(event.first_site, f"the first {event.first}")],
        )
