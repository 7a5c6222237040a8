from ammeter.observe.events import BackwardStarted, DataRounded
from ammeter.rules.rule import Rule, on, plural

_TF32_ERROR = 2.0**-11


class DecimalRounding(Rule):
    """Data is rounded to decimal places and then reaches a loss that is backpropagated.

    It sees `torch.round(x, decimals=n)`, `np.round` and `round(x * 10**n) / 10**n`, and fires when the
    measured error is larger than TF32's worst. Rounding inside loader workers is not seen.
    """

    name = "decimal-rounding"
    severity = "warning"
    summary = "A model's inputs or targets are rounded to decimal places, which is not what TF32 does."
    why = (
        "TF32 keeps 11 significant bits of every value, however small. Decimal places keep a fixed "
        "step, so small values lose most of their digits or become zero."
    )
    fix = 'Remove the rounding. To get another GPU\'s arithmetic, use `with ammeter.emulate("a100"):`.'
    wrong = "output = model(torch.round(x, decimals=4))"
    right = "output = model(x)"
    needs = "no backward pass ran"

    @on(BackwardStarted)
    def backward(self, event: BackwardStarted) -> None:
        self.exercised = True

    @on(DataRounded)
    def rounded(self, event: DataRounded) -> None:
        if event.relative_error > _TF32_ERROR:
            self.report(
                event.site,
                f"Rounding to {plural(event.decimals, 'decimal')} changed the training data by "
                f"{event.relative_error:.2%} "
                f"and turned {event.zeroed_share:.0%} of it into zero. TF32 changes no value by more "
                f"than {_TF32_ERROR:.2%}.",
            )
