import math
from collections.abc import Iterator

from ammeter.base.sites import Site
from ammeter.observe.events import BackwardStarted, ScaleAllowedFor, ScaledGradientsUsed
from ammeter.rules.rule import Claim, Rule, on


class ScaledGradsRead(Rule):
    """Gradients of a scaled loss are clipped, or their norm is read, before they are unscaled.

    It stays quiet when the script allows for the scale itself, by dividing the norm by it or multiplying
    the clipping threshold by it, and when the script only asks whether the gradients are finite.
    """

    name = "scaled-grads-read"
    severity = "error"
    summary = "Gradients are clipped, or their norm is taken, while still scaled."
    why = (
        "The norm is too large by the loss scale. A logged one misleads; clipping to it leaves almost "
        "no gradient once the scaler divides."
    )
    fix = (
        "Call `scaler.unscale_(optimizer)` first. `ammeter.Stepper(optimizer, clip_norm=...)` clips the "
        "true gradients and returns their norm."
    )
    wrong = """
        scaler.scale(loss).backward()
        clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
    """
    right = """
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
    """
    needs = "no scaled loss reached a backward pass"

    def __init__(self) -> None:
        super().__init__()
        self._uses: dict[Site | None, ScaledGradientsUsed] = {}
        self._allowed_for = False

    @on(BackwardStarted)
    def backward(self, event: BackwardStarted) -> None:
        self.exercised |= event.backward.scale is not None

    @on(ScaleAllowedFor)
    def allowed_for(self, event: ScaleAllowedFor) -> None:
        self._allowed_for = True

    @on(ScaledGradientsUsed)
    def used(self, event: ScaledGradientsUsed) -> None:
        known = self._uses.get(event.site)
        if known is None or (
            known.use == "read" and (event.use == "clipped" or math.isfinite(event.value or 0))
        ):
            self._uses[event.site] = event

    def conclude(self) -> Iterator[Claim]:
        clips = [use for use in self._uses.values() if use.use == "clipped"]
        for use in () if self._allowed_for else clips or self._uses.values():
            if use.value is None:
                yield self.claim(
                    use.site,
                    f"Gradients were clipped while still multiplied by {use.scale:g}, so the limit is in "
                    f"effect {use.scale:g} times too small.",
                )
            else:
                message = (
                    f"A figure of {use.value:.4g} was read from gradients still multiplied by {use.scale:g}."
                )
                yield self.claim(use.site, message, severity="warning")
