import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from ammeter.dataflow.subscriptions import on
from ammeter.loop.events import Crashed, GradientsDiscarded, OptimizerStep
from ammeter.loop.records import Optimizer
from ammeter.rules.precision.finiteness import Finiteness
from ammeter.rules.rule import Claim, Rule


@dataclass
class _Record:
    steps: int = 0
    carried: int = 0
    foreign: int = 0
    with_discard: int = 0
    began_clean: bool = False
    norms: list[float] = field(default_factory=list)  # the first and the latest that were read


class ZeroGradMisplaced(Rule):
    """A step's gradients are not exactly those of its own backward passes.

    - They still hold what an earlier step used.
    - They hold another optimizer's loss, left behind after this one's last step, as a GAN's generator
      leaves on its discriminator.
    - In every step, a backward pass is cleared before any optimizer or the script has used it.

    Accumulation, a dropped last window, and clearing gradients that are not finite are all fine.
    """

    name = "zero-grad-misplaced"
    severity = "error"
    summary = (
        "Gradients carry over from one optimizer step to the next, or are cleared between a `backward` "
        "and the step that should use it."
    )
    why = (
        "Each update follows a sum of old gradients that only grows, or misses the gradients that it "
        "was meant to follow."
    )
    fix = (
        "Call `optimizer.zero_grad()` once for each step, before that step's first backward pass. "
        "`ammeter.Stepper` clears after every update."
    )
    wrong = """
        loss.backward()
        optimizer.zero_grad()
        optimizer.step()
    """
    right = """
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    """
    needs = "no gradients could be followed through two steps of an optimizer"
    uses = (Finiteness,)
    framework_fixes: ClassVar = {
        "Accelerate": (
            "Call `optimizer.zero_grad()` right after `optimizer.step()`, inside `accelerator.accumulate`."
        ),
        "Lightning": (
            "Under manual optimization, call `optimizer.zero_grad()` once before each step's "
            "`manual_backward`."
        ),
    }

    def start(self) -> None:
        self._records: defaultdict[Optimizer, _Record] = defaultdict(_Record)
        self._discards: deque[GradientsDiscarded] = deque(maxlen=16)
        self._discarding: dict[Optimizer, tuple[GradientsDiscarded, bool]] = {}

    @on(GradientsDiscarded)
    def discarded(self, event: GradientsDiscarded) -> None:
        if not self.loop.use(Finiteness).first_in([event.backward]):
            self._discards.append(event)

    @on(OptimizerStep)
    def stepped(self, event: OptimizerStep) -> None:
        optimizer, record = event.optimizer, self._records[event.optimizer]
        record.steps += 1
        self.exercised |= record.steps > 1 and event.accounted_for > 0
        if event.gradient_norm is not None and math.isfinite(event.gradient_norm):
            record.norms[len(record.norms) > 0 :] = [event.gradient_norm]
        own = [d for d in self._discards if not d.backward.parameters.isdisjoint(optimizer.parameters)]
        for discard in own:
            self._discards.remove(discard)
        if own:
            record.with_discard += 1
            self._discarding[optimizer] = (own[-1], not event.sources)
        if event.carried_over and event.sources:
            record.carried += 1
            self.report(
                event.site,
                f"In {record.carried} of {record.steps} steps of {optimizer.name}, the gradients "
                "still held what the step before had used."
                + (
                    " Their norm went from {:.3g} to {:.3g}.".format(*record.norms)
                    if len({f"{norm:.3g}" for norm in record.norms}) > 1  # clipped ones say nothing
                    else ""
                ),
                related=[(event.sources[-1].site, "this adds to the old gradients")],
                explains=("non-finite", "scale-collapse", "backward-not-scaled"),
                subject=self.subject_of(optimizer),
            )
        else:
            self._check_foreign(event, record)

    def _check_foreign(self, event: OptimizerStep, record: _Record) -> None:
        foreign = [backward for backward in event.sources if backward.stepped_by - {event.optimizer}]
        own = [backward for backward in event.sources if backward not in foreign]
        if record.steps == 1:
            record.began_clean = not foreign
        elif record.began_clean and foreign and own and foreign[0].serial < own[0].serial:
            record.foreign += 1
            if record.foreign > 1:
                self.report(
                    event.site,
                    f"In {record.foreign} of {record.steps} steps of {event.optimizer.name}, the "
                    "gradients included those of another optimizer's loss, left from before.",
                    related=[(foreign[0].site, "this backward pass leaves them")],
                )

    @on(Crashed)
    def crashed(self, event: Crashed) -> None:
        if self._discards and "No inf checks were recorded" in event.text:
            message = (
                "The gradients were cleared after the backward pass, so the scaler found none to step "
                "on and the run died."
            )
            self.report(self._discards[-1].site, message, fatal=True, explains=("scaler-call-order",))

    def conclude(self) -> Iterator[Claim]:
        for optimizer, (discard, left_none) in self._discarding.items():
            record = self._records[optimizer]
            if record.with_discard == record.steps > 1:
                outcome = (
                    "so it had no gradient to follow" if left_none else "so only the passes after it counted"
                )
                yield self.claim(
                    discard.site,
                    f"Before each of {record.steps} steps of {optimizer.name}, this cleared "
                    f"gradients that nothing had used, {outcome}.",
                    related=[(discard.backward.site, "the backward pass that is lost")],
                    explains=("gradient-never-arrives",),
                )
