"""Runs a job under the rules and says what that amounts to."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ammeter.launch.job import WIDER_CUT, Job, Limits
from ammeter.launch.outcome import Outcome
from ammeter.launch.silencing import silence
from ammeter.launch.supervisor import Progress, supervise
from ammeter.rules.findings import Verdict
from ammeter.rules.merging import merge

if TYPE_CHECKING:
    from ammeter.launch.hosts import Peers

CLEAN, FINDINGS, OWN_FAILURE, NOT_SEEN = 0, 1, 2, 3
_FROM_A_ZERO = re.compile(r"ZeroDivisionError|ValueError: Expected positive integer")
# What a script raises when it has counted on samples, classes or log lines that a cut pass lacks.
_FROM_TOO_FEW = re.compile(r"(Assertion|ZeroDivision|Name|UnboundLocal|Index|Key|Value|Statistics)Error")


@dataclass(frozen=True)
class Check:
    job: Job
    outcome: Outcome
    verdict: Verdict
    silenced: int = 0

    @property
    def has_faults(self) -> bool:
        return any(finding.severity != "note" for finding in self.verdict.findings)

    @property
    def ending_explained(self) -> bool:
        return self.verdict.explains_ending and self.has_faults

    @property
    def exit_code(self) -> int:
        if self.verdict.failures or self.outcome.ending.kind == "failed":
            return OWN_FAILURE
        if self.has_faults:
            return FINDINGS
        return CLEAN if self.outcome.ending.ok and self.verdict.seen.steps else NOT_SEEN

    @property
    def advice(self) -> list[str]:
        """What would let a check see more."""
        outcome, seen, limits = self.outcome, self.verdict.seen, self.job.limits
        if outcome.lacked_torchrun and self.job.nproc == 1:
            return ["The script expects to be started by torchrun: pass --nproc 2."]
        if outcome.timed_out and outcome.ending.ok and not (seen.steps > 1 and seen.evaluation_batches):
            longer = f"--time-limit {4 * (limits.seconds or 0):g}"
            smaller = "--batch-cap 4" if seen.epochs and not outcome.cap else None
            ways = [longer, smaller, "a smaller batch or model through the script's own options"]
            return [f"To see more of this job, try {', or '.join(filter(None, ways))}."]
        if outcome.ending.kind == "hung" and not self.ending_explained:
            return ["If it was only slow, raise --time-limit."]
        if outcome.ending.kind == "crashed" and not self.ending_explained and (outcome.cut or outcome.cap):
            return ["If the script depends on its loaders' full size, run with --full."]
        if outcome.ending.kind == "stopped" and seen.steps and not seen.evaluation_batches:
            return ["If the job evaluates later on, make it do so sooner, or run with --full."]
        return []


def check(
    job: Job,
    ignore: Iterable[str] = (),
    progress: Callable[[Progress], None] | None = None,
    say: Callable[[str], None] = lambda _: None,
    peers: "Peers | None" = None,
) -> Check:
    job = replace(job, probe="ammeter.launch.inside.checking:make_session")
    outcome = _adapting(job, lambda job: supervise(job, progress, peers), say)
    verdict, silenced = silence(_verdict(outcome), ignore)
    return Check(job, outcome, verdict, silenced)


def _verdict(outcome: Outcome) -> Verdict:
    try:
        return merge(outcome.results)
    except Exception as error:  # a rule's own fault must not cost the user the report
        return Verdict(failures=(f"{type(error).__name__} while merging the findings: {error}",))


def _adapting(job: Job, run: Callable[[Job], Outcome], say: Callable[[str], None]) -> Outcome:
    """A loader's length cannot change under a running script, so other limits mean a fresh start."""

    def again(before: Outcome, limits: Limits, why: str) -> Outcome:
        say(why)
        if limits.seconds is not None:
            limits = replace(
                limits, seconds=round(max(limits.seconds - before.seconds / 2, limits.seconds / 2))
            )
        after = run(replace(job, limits=replace(limits, adapt=False)))
        return replace(after, seconds=before.seconds + after.seconds, notes=(why, *after.notes))

    def whole_if_the_cut_is_to_blame(cut: Outcome) -> Outcome:
        if not (cut.ran_dry and _died_unexplained(cut) and _FROM_TOO_FEW.match(cut.ending.message)):
            return cut
        why = "Started again with whole loaders, since the cut may have caused the script's error."
        whole = again(cut, replace(job.limits, cut_above=None, batch_cap=cut.cap), why)
        if whole.ending.kind != "stopped" or whole.epochs > cut.epochs:
            return whole
        doubt = "The cut may have caused this error: a run with whole loaders did not get as far in time."
        return replace(cut, seconds=whole.seconds, notes=(*cut.notes, doubt))

    first = run(job)
    if not job.limits.adapt:
        return first
    # `len(loader) // 20` is 0 after the cut.
    divided = first.cut and _FROM_A_ZERO.match(first.ending.message)
    if divided or (first.retry == WIDER_CUT and first.ending.kind == "stopped"):
        why = "Started again with more batches: the script needs longer epochs."
        wider = replace(job.limits, **WIDER_CUT, batch_cap=first.cap or job.limits.batch_cap)
        return whole_if_the_cut_is_to_blame(again(first, wider, why))
    latest, limits = first, job.limits
    if first.retry and first.ending.kind == "stopped":
        limits = replace(limits, **{"batch_cap": first.cap or limits.batch_cap, **first.retry})
        if limits.cut_above is None:
            return again(
                first, limits, "Started again with whole loaders: the script depends on their length."
            )
        latest = again(
            first, limits, "Started again with less data: the job is too heavy for the time limit."
        )
    if _died_unexplained(latest) and latest.cap and job.limits.batch_cap is None:
        why = "Started again with whole batches: the script crashed with smaller ones."
        return again(latest, replace(limits, batch_cap=None), why)
    # A job that was too heavy with cut loaders gets nowhere with whole ones.
    return whole_if_the_cut_is_to_blame(first) if latest is first and not first.cap else latest


def _died_unexplained(outcome: Outcome) -> bool:
    return outcome.ending.kind == "crashed" and not _verdict(outcome).explains_ending
