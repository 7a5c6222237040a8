from collections import defaultdict, deque
from collections.abc import Iterator

from ammeter.base.sites import Site
from ammeter.observe.events import UnderflowMeasured
from ammeter.rules.rule import Claim, Rule, on, plural

_LARGE_SHARE = 0.25
_LARGE_LOSS = 0.1


class GradientUnderflow(Rule):
    """Sampled backward passes are repeated in float32, operation by operation.

    It fires when, in most of them, float16 flushes over a quarter of the nonzero gradient values to zero,
    and some operation loses over a tenth of its gradient's magnitude that way. Tiny values that vanish
    beside large ones, as in a softmax over a big vocabulary, are not enough.
    """

    name = "gradient-underflow"
    severity = "warning"
    summary = "Float16 flushes a large share of nonzero gradients to zero."
    why = (
        "Float16 cannot hold values under 6e-8. The layers behind a flushed gradient learn slowly or "
        "not at all."
    )
    fix = (
        "Scale the loss with `torch.amp.GradScaler` (or raise its `init_scale`), or use bfloat16. "
        '`ammeter.Stepper(optimizer, precision="fp16")` scales it for you.'
    )
    wrong = """
        with torch.autocast("cuda", dtype=torch.float16):
            loss = criterion(model(x), y)
        loss.backward()
        optimizer.step()
    """
    right = """
        with torch.autocast("cuda", dtype=torch.float16):
            loss = criterion(model(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    """
    needs = "no backward pass ran in float16"

    def __init__(self) -> None:
        super().__init__()
        self._samples: defaultdict[Site | None, deque[UnderflowMeasured]] = defaultdict(
            lambda: deque(maxlen=32)
        )

    @on(UnderflowMeasured)
    def measured(self, event: UnderflowMeasured) -> None:
        self.exercised = True
        self._samples[event.site].append(event)

    def conclude(self) -> Iterator[Claim]:
        for site, samples in self._samples.items():
            bad = [
                s
                for s in samples
                if s.flushed > _LARGE_SHARE * s.nonzero and s.worst_lost_magnitude > _LARGE_LOSS
            ]
            if len(bad) * 2 > len(samples):
                share = sum(s.flushed for s in bad) / sum(s.nonzero for s in bad)
                scaling = f"a loss scale of {bad[-1].scale:g}" if bad[-1].scale else "no loss scaling"
                yield self.claim(
                    site,
                    f"With {scaling}, float16 flushed {share:.0%} of the nonzero gradient values to zero, "
                    f"in {len(bad)} of "
                    f"{plural(len(samples), 'sampled backward pass', 'sampled backward passes')}.",
                )
