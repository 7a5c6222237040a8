from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from ammeter.base.deferred import torch
from ammeter.base.sites import Site
from ammeter.dataflow.subscriptions import on
from ammeter.dataflow.values import world_size
from ammeter.experiments.matching import TargetsMatched
from ammeter.experiments.sequence_finder import SequenceFinder
from ammeter.experiments.weighting import Items, ItemsScored, ItemsWeighed, Weighting
from ammeter.rules.loss.ignored_class import IgnoredClass
from ammeter.rules.rule import Claim, Rule

_FEWEST_ROWS, _FEWEST_KINDS, _FEWEST_BATCHES = 16, 4, 8
_LARGE_SHARE = 0.02
_OWN_PAD = "Leave `ignore_index` at -100, and set the labels to that only where there is padding."


@dataclass
class _Starts:
    """Of the rows' scored parts."""

    rows: int = 0
    positions: set[int] = field(default_factory=set)
    unscored: set[float] = field(default_factory=set)  # the ids just before the first target
    markers: set[float] = field(default_factory=set)  # and the ids before those


class RealTargetsMasked(Rule):
    """The loss leaves out targets that are no padding and no prompt.

    - One id closes every prompt, and the token after it is never a target.
    - `ignore_index` is an id that the model is given anywhere in its rows, like any other.
    - `ignore_index` is a class that the evaluation scores, where its own mask says that there is no padding,
      or scattered among the labels of a plain mean.
    - Targets are ignored, and all the rest are of one class; or the only loss of a lone rank ignores them
      all.

    Prompts that have no closing id, or that all have one length, are not judged.
    """

    name = "real-targets-masked"
    severity = "warning"
    summary = "Real targets are left out of the loss along with the padding or the prompt."
    why = "The model is never taught them: how an answer begins, one of its tokens, or a whole class."
    fix = "Mask the prompt before the labels are shifted, or mask one position fewer after."
    wrong = "labels = ids[:, 1:].masked_fill(in_prompt[:, :-1], -100)"
    right = "labels = ids[:, 1:].masked_fill(in_prompt[:, 1:], -100)"
    needs = "no loss ignored any target"
    applies_to = "occasion"
    needs_check = needs_values = True
    uses = (SequenceFinder, IgnoredClass)

    def start(self) -> None:
        self._matches: WeakKeyDictionary[Items, TargetsMatched] = WeakKeyDictionary()
        self._starts: defaultdict[Site | None, _Starts] = defaultdict(_Starts)
        self._classes: defaultdict[Site | None, Counter[int | None]] = defaultdict(Counter)  # None is ignored
        self._is_alone = True
        self._amid: defaultdict[Site | None, list[tuple[int, int, int]]] = defaultdict(list)

    @on(ItemsScored)
    def scored(self, event: ItemsScored) -> None:
        items = event.items
        # Another rank may hold the answers, and another kind of loss may be what trains.
        self._is_alone &= world_size() == 1 and items.is_scored is not None
        if items.targets is not None and items.is_scored is not None and len(self._classes[items.site]) < 3:
            self.exercised |= items.count < items.is_scored.numel()
            self._classes[items.site].update(items.targets.cpu()[items.is_scored].unique()[:2].tolist())
            self._classes[items.site].update([None] * (items.count < items.is_scored.numel()))

    def _note_ignored(self, event: TargetsMatched) -> None:
        """The id, place and forerunner of each that is also an input, and lies between scored ones."""
        values, scored = event.sequences.values[:, event.shift :], event.is_scored
        width = min(values.shape[1], scored.shape[1])
        is_amid = scored[:, : width - 2] & ~scored[:, 1 : width - 1] & scored[:, 2:width]
        for row, at in (is_amid.nonzero()[:16] + torch.tensor([0, 1])).tolist():
            if values[row, at] == event.targets[row, at]:
                self._amid[event.items.site].append((int(values[row, at]), at, int(values[row, at - 1])))

    @on(TargetsMatched)
    def matched(self, event: TargetsMatched) -> None:
        if event.sequences.pads is None and not event.sequences.declares_pad:
            self._note_ignored(event)
        if event.shift == 1 and not event.targets.is_floating_point():
            self._matches[event.items] = replace(event, items=replace(event.items, scores=None, targets=None))

    @on(ItemsWeighed)
    def weighed(self, event: ItemsWeighed) -> None:
        self._is_alone &= event.items.is_alone
        match, counted = self._matches.pop(event.items, None), event.items.counted
        is_counted = None if match is None or counted is None else match.sequences.by_row(counted)
        if match is None or is_counted is None:
            return
        starts = self._starts[event.items.masked_at]
        for row, first in zip(
            match.sequences.values.tolist(), is_counted.int().argmax(1).tolist(), strict=True
        ):
            if first > 1 and row[first - 1] != match.sequences.pad:  # padding on the left closes no prompt
                self.exercised = True
                starts.rows += 1
                starts.positions.add(first)
                starts.unscored.add(row[first])
                starts.markers.add(row[first - 1])

    def conclude(self) -> Iterator[Claim]:
        if (ignored := self.loop.use(IgnoredClass)).share > _LARGE_SHARE:
            yield self.claim(
                ignored.loss_site,
                f"This ignores the class {ignored.label}, which is {ignored.share:.0%} of the labels that "
                "the evaluation scores, padding aside.",
                fix=_OWN_PAD,
                related=[(ignored.scored_at, "the evaluation")],
            )
        for site, classes in self._classes.items():
            if len(classes) == 2 and classes[None] >= _FEWEST_BATCHES:
                only = next(each for each in classes if each is not None)
                yield self.claim(
                    site,
                    f"This ignored some targets in {classes[None]} batches, and every other one was class "
                    f"{only}.",
                    fix="See how the labels are mapped: one class has become the ignored value.",
                )
            elif (
                len(self._classes) == len(classes) == 1
                and classes[None] >= _FEWEST_BATCHES
                and self._is_alone
            ):
                yield self.claim(
                    site,
                    f"This ignored every target of {classes[None]} batches.",
                    fix="See how the labels are masked or truncated: nothing is left to learn from.",
                    explains=("gradient-never-arrives", "non-finite"),
                )
        for site, found in self._amid.items():
            ids, places, forerunners = map(set, zip(*found, strict=True)) if found else ((), (), ())
            if (
                len(found) >= _FEWEST_ROWS
                and len(ids) == 1
                and min(len(places), len(forerunners)) >= _FEWEST_KINDS
            ):
                yield self.claim(
                    site,
                    f"This ignores the id {min(ids)}, which the model is given in the middle of its rows "
                    "like any other.",
                    fix=_OWN_PAD,
                )
        for site, starts in self._starts.items():
            is_varied = len(starts.unscored) >= _FEWEST_KINDS and len(starts.positions) > 1
            if starts.rows >= _FEWEST_ROWS and is_varied and len(starts.markers) == 1:
                yield self.claim(
                    self.loop.use(Weighting).multiplied_at.get(site, site),
                    f"In all {starts.rows:,} rows the prompt closes with the id "
                    f"{min(starts.markers):.0f}, and "
                    "scoring begins only at the second token after it.",
                )
