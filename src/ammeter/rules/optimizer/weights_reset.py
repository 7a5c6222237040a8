from __future__ import annotations

from dataclasses import dataclass
from weakref import ref

from ammeter.base.deferred import torch
from ammeter.base.sites import Site
from ammeter.dataflow.subscriptions import Operation, on, on_operations
from ammeter.dataflow.values import parameters_of
from ammeter.loop.events import ForwardStarted, ModeSet, StateLoaded, StateLoading, TensorRead, Updating
from ammeter.loop.records import evaluated
from ammeter.rules.checkpoint.progress import Progress, head_of
from ammeter.rules.rule import Rule, plural


@dataclass
class _Overwritten:
    """Samples of one weight that was loaded, and that the optimizer does not hold itself."""

    site: Site | None
    weight: ref[torch.Tensor]
    before: torch.Tensor
    loaded: torch.Tensor | None = None
    step: int | None = None


@dataclass
class _Swap:
    """Of one trained weight, since the last update."""

    key: int
    backup: torch.Tensor
    is_backed_up: bool = True  # by the script
    written_at: Site | None = None
    was_evaluated: bool = False


class WeightsReset(Rule):
    """Trained weights are back where they began, and their optimizer goes on with the state that it had built
    up. Or weights were loaded, and an update puts back those from before, as stale master copies do. Or they
    are backed up, overwritten and evaluated, and training goes on without the backup. An average that is
    copied in for an evaluation, in eval mode, counts even with no backup.

    A reset after a range test is fine, since it comes with a new optimizer or reloads the old one.
    """

    name = "weights-reset"
    severity = "warning"
    summary = "Weights go back to their start while the optimizer runs on."
    why = (
        "The training so far is lost, and the optimizer's averages belong to weights that are no longer "
        "there."
    )
    fix = (
        "Load or initialise the weights once, before the loop. For a fresh start, make a fresh optimizer "
        "as well."
    )
    wrong = """
        for epoch in range(epochs):
            model.load_state_dict(pretrained)
            train_one_epoch()
    """
    right = """
        model.load_state_dict(pretrained)
        for epoch in range(epochs):
            train_one_epoch()
    """
    needs = "no state was loaded in the middle of training"
    applies_to = "occasion"
    needs_values = True

    def start(self) -> None:
        self._progress = self.loop.use(Progress)
        self._loaded_at: Site | None = None
        self._is_reloaded = False
        self._swap: _Swap | None = None
        self._is_overwritten = False  # since the last update
        self._unrestored = 0
        self._overwritten: _Overwritten | None = None

    @on(StateLoading)
    def loading(self, event: StateLoading) -> None:
        weights = event.instance.parameters() if isinstance(event.instance, torch.nn.Module) else ()
        weight = next((w for w in weights if w.requires_grad and not torch.nn.parameter.is_lazy(w)), None)
        if weight is not None and (before := head_of(weight)) is not None:
            self._overwritten = _Overwritten(self.site(), ref(weight), before)

    @on(Updating)
    def first_update(self, event: Updating) -> None:
        load = self._overwritten
        weight = load.weight() if load and load.step is None else None
        if load and weight is not None and all(weight is not held for held in parameters_of(event.instance)):
            load.loaded, load.step = head_of(weight), self.loop.steps
        elif load and load.step is None:
            self._overwritten = None

    @on(ForwardStarted)
    def started(self, event: ForwardStarted) -> None:
        load = self._overwritten
        if load is None or load.step is None:
            return
        self._overwritten, weight = None, load.weight()
        now = None if weight is None else head_of(weight)
        if (
            now is not None
            and load.loaded is not None
            and now.shape == load.before.shape == load.loaded.shape
        ):
            self.exercised = True
            before, loaded = load.before.to(now.device), load.loaded.to(now.device)  # it may have moved since
            if (now - before).norm() < 0.2 * (now - loaded).norm():
                self.report(
                    load.site,
                    "The first update after this load put the weights back to what they were before it.",
                    fix="Load the master copies as well, or make them after the load.",
                )

    @on(StateLoaded)
    def loaded(self, event: StateLoaded) -> None:
        if hasattr(event.instance, "param_groups"):
            self._is_reloaded = True
        elif self.loop.steps and not self.loop.weights.holders.keys().isdisjoint(
            map(id, event.instance.parameters())
        ):
            self._loaded_at = event.site

    @on(Updating)
    def updating(self, event: Updating) -> None:
        site, is_reloaded, self._loaded_at, self._is_reloaded = (
            self._loaded_at,
            self._is_reloaded,
            None,
            False,
        )
        optimizer = event.step.optimizer
        if site is None or is_reloaded or not any(event.instance.state.values()):
            return
        courses = [course for course in self._progress.trained() if course.optimizer is optimizer]
        likenesses = {
            course.likeness(weight) for course in courses if (weight := course.weight()) is not None
        }
        self.exercised |= bool(courses)
        if "at the start" in likenesses and "trained" not in likenesses:
            self.report(
                site,
                f"After {plural(optimizer.steps, 'update')} this put the weights back to where they began, "
                f"and {optimizer.name} went on with its old state.",
                subject=self.subject_of(optimizer),
            )

    @on_operations("clone")
    def backed_up(self, operation: Operation) -> None:
        origin = operation.origins[0]
        is_backup = origin.is_trained and self.loop.steps and not operation.out.differentiable
        is_first = self._swap is None or not (self._swap.is_backed_up or self._swap.written_at)
        if is_backup and is_first and (head := head_of(operation.result)) is not None:
            self._swap = _Swap(origin.weight, head)

    @on(ModeSet)
    def switched(self, event: ModeSet) -> None:
        """Lookahead, and averages that are trained on by design, overwrite weights in training mode."""
        courses = (
            [] if event.training or self._swap or self._is_overwritten else self._progress.trained(after=1)
        )
        weight = next((c.weight() for c in courses if id(c.weight()) in event.parameters), None)
        if weight is not None and (head := head_of(weight)) is not None:
            self._swap = _Swap(id(weight), head, is_backed_up=False)

    @on_operations("copy")
    def swapped(self, operation: Operation) -> None:
        swap = self._swap
        self._is_overwritten |= operation.origins[0].is_trained
        if swap and operation.origins[0].weight == swap.key and not swap.written_at:
            is_average = operation.origins[1].upstream and not self._loaded_at  # and no going back to a save
            swap.written_at = self.site() if swap.is_backed_up or is_average else None

    @on(TensorRead)
    def read(self, event: TensorRead) -> None:
        if self._swap and self._swap.written_at and evaluated(event.origin):
            self._swap.was_evaluated = True

    @on(Updating)
    def going_on(self, event: Updating) -> None:
        swap, self._swap, self._is_overwritten = self._swap, None, False
        if swap is None or not swap.was_evaluated:
            return
        self.exercised = True
        heads = [head_of(weight) for weight in parameters_of(event.instance) if id(weight) == swap.key]
        self._unrestored += any(
            head is not None and not torch.equal(head, swap.backup.to(head.device)) for head in heads
        )
        if self._unrestored > 1:
            self.report(
                swap.written_at,
                "The weights were overwritten here and evaluated, and training then went on from what was "
                "written.",
                fix="Back the trained weights up first, and copy them into the model again after the "
                "evaluation.",
                subject=self.subject_of(event.step.optimizer),
            )
