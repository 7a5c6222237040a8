from ammeter.observe.events import Crashed, ScalerCall
from ammeter.observe.records import Backward
from ammeter.rules.rule import Rule, on


class BackwardNotScaled(Rule):
    """The scaler is about to unscale gradients that came, wholly or partly, from a loss it never scaled."""

    name = "backward-not-scaled"
    severity = "error"
    summary = "The scaler unscales gradients that were never scaled."
    why = "Those gradients end up thousands of times too small, so that loss barely trains the model."
    fix = "Call `scaler.scale(loss).backward()` for every loss. `ammeter.Stepper.backward` scales each one."
    wrong = """
        loss.backward()
        scaler.step(optimizer)
    """
    right = """
        scaler.scale(loss).backward()
        scaler.step(optimizer)
    """
    needs = "no GradScaler was stepped"

    _unscaled: tuple[Backward, ScalerCall] | None = None

    @on(ScalerCall)
    def called(self, event: ScalerCall) -> None:
        if event.method == "update":
            return
        self.exercised, self._unscaled = True, None
        for backward in event.pending:
            if backward.scale is None and event.scaler.scale != 1:
                self._unscaled = (backward, event)
                self._claim_for(backward, event, f"are divided by {event.scaler.scale:g} all the same.")

    @on(Crashed)
    def crashed(self, event: Crashed) -> None:
        if self._unscaled and "_scale is None" in event.text:
            self._claim_for(
                *self._unscaled, "the scaler, which has scaled nothing, refused to unscale them.", fatal=True
            )

    def _claim_for(self, backward: Backward, call: ScalerCall, outcome: str, fatal: bool = False) -> None:
        self.report(
            backward.site,
            f"This loss was not scaled, and {'' if fatal else 'its gradients '}{outcome}",
            related=[(call.site, "the scaler unscales here")],
            explains=("gradient-underflow",),
            fatal=fatal,
        )
