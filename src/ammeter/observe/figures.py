"""Sees which of an evaluation's figures the script reports.

A traced number says so itself when it is formatted or compared. `"%.3f" % x`, `float(tensor)` and
`numpy.mean(list)` leave no trace, so printed numbers are also matched by value against what was computed.
"""

import builtins
import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ammeter.base.sites import Site
from ammeter.observe.events import BackwardStarted, FigureReported, ForwardRan, NumbersPrinted
from ammeter.observe.printed import decimals_in, prints_as
from ammeter.observe.provenance import Measured, Origin, Reduced, join
from ammeter.observe.readouts import Read
from ammeter.observe.records import Evaluation
from ammeter.observe.tallies import Tally, TallyTracker, tally_of, total
from ammeter.observe.traced_numbers import Computed, Shown, is_traced
from ammeter.observe.tracer import Tracer

_LONGEST_SERIES = 256


def _through_math(value: float) -> list[float]:
    """A perplexity and a root mean square: `math` returns plain floats."""
    return [math.sqrt(value), *([math.exp(value)] if value < 50 else [])] if value > 0 else []


class FigureTracker:
    def __init__(self, tracer: Tracer, tallies: TallyTracker) -> None:
        self._tracer, self._tallies = tracer, tallies
        self._recent: deque[tuple[float, Origin]] = deque(maxlen=32)
        self._series: dict[tuple[Evaluation, Site | None, float], list[tuple[Tally, Origin]]] = {}
        self._has_evaluated = False
        tracer.subscribe(ForwardRan, self._note_forward)
        tracer.subscribe(Shown, lambda shown: self._report(shown.value, shown.origin))
        tracer.subscribe(Computed, lambda computed: self._remember(computed.value, computed.origin))
        tracer.subscribe(Read, self._note_read)
        tracer.subscribe(BackwardStarted, self._forget)
        tracer.wrap(builtins, "print", self._print)
        tracer.wrap(logging.Logger, "handle", self._log)

    def _note_forward(self, event: ForwardRan) -> None:
        self._has_evaluated |= event.forward.batch is not None

    def _forget(self, event: BackwardStarted) -> None:
        self._has_evaluated = False
        self._recent.clear()
        self._series.clear()

    def _remember(self, value: float, origin: Origin) -> None:
        if origin.evaluated:
            self._recent.append((value, origin))

    def _note_read(self, read: Read) -> None:
        self._remember(read.value, read.origin)
        tally = tally_of(0.0, read.origin)
        if tally and len(tally.parts) == 1 and read.origin.evaluated:
            ((batch, part),) = tally.parts.items()
            key = (batch.evaluation, self._tracer.site(), part.values_per_row)
            series = self._series.setdefault(key, [])
            if len(series) <= _LONGEST_SERIES:
                series.append((tally, read.origin))
            if len(self._series) > 32:
                del self._series[next(iter(self._series))]

    def _report(self, value: float, origin: Origin) -> None:
        forward = origin.evaluated
        if forward is None or forward.batch is None or forward.batch.evaluation.in_progress:
            return
        self._tallies.report(tally_of(0.0, origin))
        if measures := origin.all(Measured):
            self._tracer.emit(
                FigureReported(
                    site=self._tracer.site(),
                    evaluation=forward.batch.evaluation,
                    value=value,
                    measured_at=frozenset(measure.site for measure in measures),
                    reduced=origin.newest(Reduced) is not None,
                    covers_every_row=all(measure.covers_every_row for measure in measures),
                )
            )

    def _print(self, original: Callable[..., None], /, *values: Any, **options: Any) -> None:
        original(*values, **options)
        if self._has_evaluated:
            words = [str(v) for v in values if isinstance(v, str | float) and not is_traced(v)]
            self._tracer.look(self._match, " ".join(words))

    def _log(self, original: Callable[..., None], logger: logging.Logger, record: logging.LogRecord) -> None:
        original(logger, record)
        if self._has_evaluated:
            with suppress(Exception):  # logging reports a bad format itself
                self._tracer.look(self._match, record.getMessage())

    def _match(self, text: str) -> None:
        for printed in decimals_in(text[:4096], 2):
            known = next((pair for pair in reversed(self._recent) if prints_as(pair[0], printed)), None)
            if known:
                self._report(*known)
        for printed in decimals_in(text[:4096], 4):
            for value, origin in reversed(self._recent):
                if shown := next((v for v in _through_math(value) if prints_as(v, printed)), None):
                    self._report(shown, origin)
                    break
        precise = decimals_in(text[:4096], 3)
        self._tracer.emit(NumbersPrinted(self._tracer.site(), tuple(precise)))
        for (evaluation, site, _), series in self._series.items():
            if len(series) == evaluation.batches <= _LONGEST_SERIES:
                for value, origin in self._averages(evaluation, site, series):
                    if any(prints_as(value, printed) for printed in precise):
                        self._report(value, origin)
                        break

    def _averages(
        self, evaluation: Evaluation, site: Site | None, series: list[tuple[Tally, Origin]]
    ) -> Iterator[tuple[float, Origin]]:
        """The right average of per-batch reads first, so that a tie is never held against the script."""
        origin = Origin()
        means = []
        for tally, read in series:
            origin.marks = join(origin.marks, read.marks)
            ((batch, part),) = tally.parts.items()
            if not part.weight:
                return
            means.append((batch.rows, tally.times(1 / part.weight)))
        weighted = total((mean.times(rows / evaluation.samples) for rows, mean in means), site)
        plain = total((mean.times(1 / len(means)) for _, mean in means), site)
        followed = self._tallies.combined is not None and self._tallies.combined.evaluation is evaluation
        for tally in (weighted,) if followed else (weighted, plain):
            averaged = Origin(origin.marks)
            averaged.tallies = {0: tally}
            yield sum(part.contribution for part in tally.parts.values()), averaged
