"""Turns each process's snapshot into one verdict. Importing this does not import torch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ammeter.rules.catalog import RULES
from ammeter.rules.findings import Finding, Related, Seen, Verdict
from ammeter.rules.rule import Claim

_SEVERITIES = ("error", "warning", "note")


def merge(snapshots: Sequence[dict[str, Any]]) -> Verdict:
    claims = [_claim(stored, snapshot["rank"]) for snapshot in snapshots for stored in snapshot["claims"]]
    ranks = [snapshot for snapshot in snapshots if snapshot["rank"] is not None]
    for name, rule in RULES.items():
        shares = {
            snapshot["rank"]: snapshot["shares"][name] for snapshot in ranks if name in snapshot["shares"]
        }
        if len(shares) > 1:
            claims += rule.compare(dict(sorted(shares.items())))
    explained = {name for claim in claims if claim.finding.severity != "note" for name in claim.explains}
    findings = _once_each([claim.finding for claim in claims if claim.finding.rule not in explained])
    exercised = {name for snapshot in snapshots for name in snapshot["exercised"]} | {
        f.rule for f in findings
    }
    return Verdict(
        findings=findings,
        seen=max(
            (Seen(**s["seen"]) for s in snapshots),
            key=lambda s: (s.steps, s.evaluation_batches),
            default=Seen(),
        ),
        unexercised={name: rule.needs for name, rule in RULES.items() if name not in exercised},
        explains_ending=any(claim.explains_ending for claim in claims),
        failures=tuple(dict.fromkeys(failure for snapshot in snapshots for failure in snapshot["failures"])),
    )


def _claim(stored: dict[str, Any], rank: int | None) -> Claim:
    fields = stored["finding"]
    related = tuple(Related(**other) for other in fields["related"])
    ranks = tuple(fields["ranks"]) or (() if rank is None else (rank,))
    finding = Finding(**{**fields, "related": related, "ranks": ranks})
    return Claim(finding, tuple(stored["explains"]), stored["explains_ending"])


def _once_each(findings: list[Finding]) -> tuple[Finding, ...]:
    merged: dict[tuple[Any, ...], Finding] = {}
    for finding in sorted(findings, key=lambda f: (_SEVERITIES.index(f.severity), f.ranks)):
        key = (finding.rule, finding.file, finding.line)
        first = merged.get(key, finding)
        merged[key] = replace(first, ranks=tuple(sorted({*first.ranks, *finding.ranks})))
    return tuple(
        sorted(merged.values(), key=lambda f: (_SEVERITIES.index(f.severity), f.file or "", f.line or 0))
    )
