from collections import defaultdict
from collections.abc import Iterator

from ammeter.observe.events import UnheldWeights, WeightsLeftOut
from ammeter.observe.records import Optimizer
from ammeter.rules.rule import Claim, Rule, on, plural

_STEPS_TO_JUDGE = 3


class ParamsNotTrained(Rule):
    """Parameters get gradients step after step and never change, because no optimizer that steps holds
    them.

    That includes an optimizer made before a layer was replaced, or for another copy of the model. Weights
    updated by hand are fine. Pretrained weights, and modules in eval mode, may be left out on purpose: for
    those the finding is a note.
    """

    name = "params-not-trained"
    severity = "warning"
    summary = (
        "Parameters get gradients but no optimizer holds them, or the optimizer holds ones the model no "
        "longer uses."
    )
    why = "Those layers keep their initial weights, while the rest of the model works around them."
    fix = (
        "Make the optimizer last, from the parameters of every module in the loss. Freeze the ones that "
        "you mean to leave alone with `requires_grad_(False)`."
    )
    wrong = "optimizer = torch.optim.AdamW(encoder.parameters())"
    right = "optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()])"
    needs = "fewer than three steps ran"

    _latest: WeightsLeftOut | None = None
    _streak = 0

    @on(WeightsLeftOut)
    def left_out(self, event: WeightsLeftOut) -> None:
        self.exercised |= event.optimizer.steps >= _STEPS_TO_JUDGE
        if event.weights:
            self._latest, self._streak = event, self._streak + 1
        elif self._latest and event.optimizer is self._latest.optimizer:
            self._latest, self._streak = None, 0

    def conclude(self) -> Iterator[Claim]:
        if self._latest is None or self._streak < _STEPS_TO_JUDGE:
            return
        by_holder: defaultdict[Optimizer | None, list[UnheldWeights]] = defaultdict(list)
        for weights in self._latest.weights:
            by_holder[weights.holder].append(weights)
        for holder, group in by_holder.items():
            if holder and (holder.steps or not self.finished):
                continue  # its turn may come
            surely = [weights for weights in group if not weights.looks_frozen]
            group = sorted(surely or group, key=lambda weights: weights.name)
            names = ", ".join(weights.name for weights in group[:3]) + (", ..." if len(group) > 3 else "")
            reason = (
                f"this {holder.name} holds them and never stepped" if holder else "no optimizer holds them"
            )
            yield self.claim(
                (holder or self._latest.optimizer).site,
                f"{plural(sum(weights.count for weights in group), 'parameter')} ({names}) had "
                f"gradients in {self._streak} steps and never changed: {reason}.",
                severity="warning" if surely else "note",
                explains=("stepped-twice",),
            )
