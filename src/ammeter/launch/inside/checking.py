"""The probe of `ammeter check`."""

from ammeter.launch.probe import Probe, ProbeContext
from ammeter.observe.events import Event, OptimizerStep
from ammeter.rules.session import Session


def make_session(context: ProbeContext) -> Probe:
    def listen(event: Event) -> None:
        if isinstance(event, OptimizerStep) and event.optimizer.is_by_hand:
            context.stepped()
        context.alive()

    return Session(context.user, listen)
