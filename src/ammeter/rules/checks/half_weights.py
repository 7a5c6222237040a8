from collections import Counter
from collections.abc import Iterator

from ammeter.base.sites import Site
from ammeter.observe.events import Crashed, OptimizerStep
from ammeter.observe.records import Optimizer
from ammeter.rules.rule import Claim, Rule, on, plural

_LARGE_SHARE = 0.3
_CONSEQUENCES = ("non-finite", "gradient-underflow", "scale-collapse")


class HalfWeights(Rule):
    """An optimizer updates 16-bit weights directly, and a sampled step shows harm.

    Harm is: finite gradients turn weights into NaN or infinity; or over 30% of the updates round away under
    one of torch's own optimizers; or the scaler refuses the float16 gradients. Optimizers from elsewhere
    may round stochastically or compensate, so lost updates are not held against them.
    """

    name = "half-weights"
    severity = "error"
    summary = "The optimizer updates 16-bit weights with no float32 copy."
    why = (
        "An update under about 1/2048 of a float16 weight, or 1/256 of a bfloat16 one, rounds away; and "
        "Adam's usual epsilon is zero in float16."
    )
    fix = (
        "Keep the model in float32 and run it under `torch.autocast`. To keep a 16-bit model, "
        "`ammeter.Stepper` adds float32 master weights."
    )
    wrong = """
        model = model.cuda().half()
        loss = criterion(model(x.half()), y)
    """
    right = """
        model = model.cuda()
        with torch.autocast("cuda"):
            loss = criterion(model(x), y)
    """
    needs = "no optimizer stepped"

    def __init__(self) -> None:
        super().__init__()
        self._updates: Counter[Optimizer] = Counter()
        self._lost: Counter[Optimizer] = Counter()
        self._latest: dict[Optimizer, tuple[Site | None, str]] = {}

    @on(OptimizerStep)
    def stepped(self, event: OptimizerStep) -> None:
        self.exercised = True
        half, optimizer = event.half, event.optimizer
        if half is None or self.has_reported or event.still_scaled_by:
            return
        if half.non_finite:
            cause = (
                f" Its epsilon of {half.vanished_epsilon:g} is zero in {half.dtype}."
                if half.vanished_epsilon
                else ""
            )
            self.report(
                event.site,
                f"Step {optimizer.steps} of {optimizer.name} turned about "
                f"{plural(half.non_finite, half.dtype + ' weight')} "
                f"into NaN or infinity, from finite gradients.{cause}",
                related=[(optimizer.site, "the optimizer is given the weights")],
                explains=_CONSEQUENCES,
            )
        elif optimizer.is_torch_own:
            self._updates[optimizer] += half.count
            self._lost[optimizer] += half.unchanged
            self._latest[optimizer] = (event.site, half.dtype)

    @on(Crashed)
    def crashed(self, event: Crashed) -> None:
        refuses_bfloat16 = "non_finite_check_and_unscale" in event.text and "BFloat16" in event.text
        if "unscale FP16 gradients" in event.text or refuses_bfloat16:
            message = f"The weights are 16-bit, so the scaler refused their gradients: {event.text}"
            self.report(event.site, message, fatal=True, explains=(*_CONSEQUENCES, "unsupported-in-half"))

    def conclude(self) -> Iterator[Claim]:
        for optimizer, (site, dtype) in () if self.has_reported else self._latest.items():
            share = self._lost[optimizer] / max(self._updates[optimizer], 1)
            if share > _LARGE_SHARE:
                yield self.claim(
                    site,
                    f"In the sampled steps of {optimizer.name}, {share:.0%} of the {dtype} weights "
                    "that had a gradient did not change: their updates rounded away.",
                    severity="warning",
                    related=[(optimizer.site, "the optimizer is given the weights")],
                    explains=("gradient-underflow",),
                )
