"""Profiles several traces and, if they are the ranks of one job, sets them against each other."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from ammeter.base.errors import UsageError
from ammeter.profile.results import Finding, JobProfile, Straggler, TraceProfile
from ammeter.profile.summary import speedup
from ammeter.profile.trace.analysis import profile_trace

_STRAGGLER_SHARE = 0.05
_SAME_PACE = 1.25  # ranks that meet in every step cannot differ more than this in step time


def trace_files(paths: Sequence[Path]) -> list[Path]:
    """Each file once. A folder stands for the traces in it."""
    return list({file.resolve(): file for path in paths for file in _trace_files(path)}.values())


def profile_traces(files: Sequence[Path]) -> TraceProfile | JobProfile:
    profiles = [profile_trace(file) for file in files]
    return profiles[0] if len(profiles) == 1 else join_ranks(profiles)


def _trace_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(file for pattern in ("*.json", "*.json.gz") for file in path.glob(pattern))
    if not files:
        raise UsageError(f"{path} holds no .json or .json.gz file")
    return files


def join_ranks(profiles: Sequence[TraceProfile]) -> JobProfile:
    if all(each.rank is None and each.nccl_share for each in profiles):  # the old schema records no rank
        profiles = [replace(each, rank=rank) for rank, each in enumerate(profiles)]
        notes = ["The traces record no rank, so they are numbered in the order given."]
    else:
        notes = []
    by_rank = {each.rank: each for each in profiles if each.rank is not None and each.breakdown}
    if len(by_rank) < len(profiles) or len({each.world_size for each in profiles}) > 1:
        note = "These traces are not distinct ranks of one job, so each is reported alone."
        return JobProfile(tuple(profiles), False, None, (), (note,))

    by_rank = dict(sorted(by_rank.items()))
    findings = _merge_findings(by_rank)
    straggler = None
    step_times = [each.step_time_us for each in profiles]
    if max(step_times) > _SAME_PACE * min(step_times):
        notes.append("The ranks' step times differ too much to be the same steps, so no straggler is named.")
    elif straggler := _straggler(by_rank):
        findings += _straggler_findings(straggler, by_rank)
    size = profiles[0].world_size
    if size and size > len(profiles):
        notes.append(f"These are {len(profiles)} of {size} ranks; a slower one may be among the others.")
    findings.sort(key=lambda finding: -finding.share)
    return JobProfile(tuple(by_rank.values()), True, straggler, tuple(findings), tuple(notes))


def _merge_findings(by_rank: dict[int, TraceProfile]) -> list[Finding]:
    """Each cause once, with the figures of the rank where it is largest."""
    found: dict[str, dict[int, Finding]] = defaultdict(dict)
    for rank, profile in by_rank.items():
        for finding in profile.findings:
            found[finding.cause][rank] = finding
    return [replace(max(each.values(), key=lambda f: f.share), ranks=tuple(each)) for each in found.values()]


def _straggler(by_rank: dict[int, TraceProfile]) -> Straggler | None:
    """The last rank to reach a collective waits least in it."""
    waits = {rank: each.breakdown.communication for rank, each in by_rank.items() if each.breakdown}
    slowest = min(waits, key=lambda rank: waits[rank])
    lead = median(wait for rank, wait in waits.items() if rank != slowest) - waits[slowest]
    return Straggler(slowest, lead) if lead >= 0.01 else None


def _straggler_findings(straggler: Straggler, by_rank: dict[int, TraceProfile]) -> list[Finding]:
    if straggler.wait_share < _STRAGGLER_SHARE:
        return []
    parts = {rank: vars(each.breakdown) for rank, each in by_rank.items()}
    own = parts.pop(straggler.rank)
    excess = {part: own[part] - median(other[part] for other in parts.values()) for part in own}
    largest = max(excess, key=lambda part: excess[part])
    return [
        Finding(
            "straggler",
            f"Rank {straggler.rank} holds the others up: they spend {straggler.wait_share:.0%} more of the "
            f"step in collectives, and it spends {excess[largest]:.0%} more in {largest.replace('_', ' ')}.",
            "Give the ranks equal work (shard sizes, sequence lengths, logging on one rank). If they have "
            "it, check that rank's disk, CPU and GPU clocks.",
            straggler.wait_share,
            speedup(1, straggler.wait_share),
            ranks=(straggler.rank,),
        )
    ]
