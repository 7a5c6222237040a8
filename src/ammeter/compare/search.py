"""Searches for the smallest set of modules to keep in float32. Every set that it accepts has been run."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ammeter.compare.judging import Symptom
from ammeter.compare.runs import Name, Run

_ROUNDS_OF_EVIDENCE = 4

# Runs with these modules kept, and measures own errors in these extra passes unless they are None.
Attempt = Callable[[tuple[Name, ...], frozenset[int] | None], tuple[Run, Symptom | None]]


class Found(NamedTuple):
    names: tuple[Name, ...]
    run: Run
    is_minimal: bool  # leaving out any one of them was tried, and failed


class Search:
    def __init__(self, attempt: Attempt, modules: dict[Name, str], suspicious: float, budget: int) -> None:
        """`modules` gives each one's class; a module whose own error exceeds `suspicious` is a suspect."""
        self._attempt, self._modules, self._suspicious, self._budget = attempt, modules, suspicious, budget
        self._guilt: dict[Name, float] = {}
        self._cures: dict[tuple[Name, ...], Run | None] = {(): None}
        self._troubled: frozenset[int] = frozenset()
        self._gave_up = False

    def find(self, run: Run, symptom: Symptom) -> Found | None:
        self._learn(run, symptom)
        kept = self._follow_the_evidence() or self._widen()
        if kept is None:
            return None
        kept = self._narrow(self._prune(kept))
        cured = self._cures[kept]
        assert cured is not None
        return Found(kept, cured, not self._gave_up)

    def _learn(self, run: Run, symptom: Symptom) -> None:
        self._troubled |= {symptom.in_pass}
        for name, record in run.modules.items():
            error = max(own.error if own else 0.0 for own in (record.forward, record.backward))
            if error > self._suspicious and name in self._modules:
                self._guilt[name] = max(error, self._guilt.get(name, 0.0))

    def _follow_the_evidence(self) -> tuple[Name, ...] | None:
        """One NaN hides the faults behind it, so each failed attempt may name new suspects."""
        for round_ in range(_ROUNDS_OF_EVIDENCE):
            kept = self._outermost(self._guilt)
            if round_ == 1:  # a second suspect of a class foretells a third: try all at once
                kinds = {self._modules[name] for name in kept}
                alike = self._outermost(name for name, kind in self._modules.items() if kind in kinds)
                if self._works(alike):
                    return alike
            if self._works(kept, learn=True):
                return kept
        return None

    def _widen(self) -> tuple[Name, ...] | None:
        everything = self._outermost(self._modules)
        if not self._works(everything):
            return None
        kept = self._outermost(self._guilt)
        while kept and any(name.path for name in kept):
            kept = self._outermost(name.parent for name in kept)
            if self._works(kept):
                return kept
        return everything

    def _prune(self, kept: tuple[Name, ...]) -> tuple[Name, ...]:
        """Drop halves, then quarters and so on, the least suspect first."""
        order = sorted(kept, key=lambda name: self._guilt.get(name, 0.0))
        groups = [order[: len(order) // 2], order[len(order) // 2 :]]
        while groups:
            group = groups.pop(0)
            rest = tuple(name for name in kept if name not in group)
            if group and self._works(rest):
                kept = rest
            elif len(group) > 3:
                groups[:0] = [group[: len(group) // 2], group[len(group) // 2 :]]
            elif len(group) > 1:
                groups[:0] = [[name] for name in group]
        return kept

    def _narrow(self, kept: tuple[Name, ...]) -> tuple[Name, ...]:
        """Trade a module whose own code is blameless for as few of its children as will do."""
        for name in kept:
            children = self._outermost(
                inner for inner in self._modules if inner != name and name.contains(inner)
            )
            if children and name not in self._guilt:
                traded = self._outermost([*(other for other in kept if other != name), *children])
                if self._works(traded):
                    return self._narrow(self._prune(traded))
        return kept

    def _works(self, kept: tuple[Name, ...], learn: bool = False) -> bool:
        if kept not in self._cures:
            if self._budget <= 0:
                self._gave_up = True
                return False
            self._budget -= 1
            run, symptom = self._attempt(kept, self._troubled if learn else None)
            self._cures[kept] = None if symptom else run
            if symptom and learn:
                if symptom.in_pass not in self._troubled:  # that pass was not measured: it may be tried again
                    del self._cures[kept]
                self._learn(run, symptom)
        return self._cures.get(kept) is not None

    def _outermost(self, names: Iterable[Name]) -> tuple[Name, ...]:
        """Without those that another contains, in the order in which they run."""
        chosen = set(names)
        outer = [
            name for name in chosen if not any(other != name and other.contains(name) for other in chosen)
        ]
        positions = {name: position for position, name in enumerate(self._modules)}
        return tuple(sorted(outer, key=lambda name: (positions.get(name, len(positions)), name)))
