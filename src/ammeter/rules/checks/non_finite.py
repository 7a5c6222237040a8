from ammeter.observe.events import BackwardStarted, NonFiniteReached
from ammeter.rules.rule import Rule, on


class NonFinite(Rule):
    """A loss that is backpropagated or read, or a weight after a step, is NaN or infinite.

    The finding is on the operation that first made the value. Infinities that never reach the loss, such as
    an attention mask's, and overflowed gradients that the scaler skips, are normal.
    """

    name = "non-finite"
    severity = "error"
    summary = "A NaN or infinity reaches the loss or the weights."
    why = (
        "A step on a loss that is not finite is skipped at best. Once a weight is NaN, every later output is."
    )
    fix = (
        "Keep this operation's input inside its domain: clamp it, add an epsilon, or use a fused form "
        "such as `log_softmax`."
    )
    wrong = "scores = q @ k.transpose(-2, -1)"
    right = """
        with torch.autocast("cuda", enabled=False):
            scores = q.float() @ k.float().transpose(-2, -1)
    """
    needs = "no backward pass ran"

    @on(BackwardStarted)
    def backward(self, event: BackwardStarted) -> None:
        self.exercised = True

    @on(NonFiniteReached)
    def reached(self, event: NonFiniteReached) -> None:
        if self.has_reported:
            return  # what follows the first is its consequence
        message = (
            f"At step {event.step + 1} the {event.target} {'was' if event.target == 'loss' else 'were'} "
            "no longer finite."
        )
        source, fix = event.source, ""
        if source:
            operation = f"the gradient of {source.operation}" if source.in_backward else source.operation
            message += f" It began with {operation} in {source.dtype}: {source.detail}."
            if source.cause == "overflow" and source.dtype == "float16":
                fix = (
                    'Run this operation in float32, under `torch.autocast("cuda", enabled=False)` '
                    "with `.float()` inputs, or shrink its inputs, or use bfloat16. `ammeter.keep_fp32` "
                    "does it for a module."
                )
            elif source.cause == "overflow":
                fix = (
                    "Shrink this operation's input: subtract the maximum before an exponential, "
                    "normalise the data, or lower the learning rate."
                )
            elif source.cause == "input":
                fix = "Look for NaN or infinity in the data that reaches this line."
        self.report(
            source.site if source and source.site else event.site,
            message,
            fix=fix,
            related=[(event.site, f"it reaches the {event.target} here")],
            explains=("scale-collapse", "gradient-underflow"),
        )
