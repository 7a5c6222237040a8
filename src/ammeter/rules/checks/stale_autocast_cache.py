from ammeter.observe.events import CachedCastMisused, OptimizerStep, ProductsRan
from ammeter.rules.rule import Rule, on, plural


class StaleAutocastCache(Rule):
    """A product uses a cached 16-bit copy of a weight that has changed since the copy was made.

    Autocast keeps those copies until its outermost region ends. On torch releases before 2.13 it also fires
    when a copy made under `no_grad` is used to train, which gives that weight no gradient.
    """

    name = "stale-autocast-cache"
    severity = "error"
    summary = "Cached casts of weights outlive an optimizer step."
    why = "The forward pass goes on using the old weights, so the model does not learn from its updates."
    fix = "Open autocast around each forward pass and its loss only, or pass `cache_enabled=False`."
    wrong = """
        with torch.autocast("cuda"):
            for x, y in loader:
                train_step(x, y)
    """
    right = """
        for x, y in loader:
            with torch.autocast("cuda"):
                loss = criterion(model(x), y)
            ...
    """
    needs = "nothing ran under autocast after an optimizer step"

    _has_stepped = False

    @on(OptimizerStep)
    def stepped(self, event: OptimizerStep) -> None:
        self._has_stepped = True

    @on(ProductsRan)
    def ran(self, event: ProductsRan) -> None:
        self.exercised |= self._has_stepped and event.region is not None

    @on(CachedCastMisused)
    def misused(self, event: CachedCastMisused) -> None:
        if event.problem == "stale":
            message = (
                "This region stayed open across optimizer steps: a forward pass used copies of the "
                f"weights that were {plural(event.updates_missed, 'update')} old."
            )
        else:
            message = (
                "Weights were cast under no_grad in this region, and the same copies were then used to "
                "train, so they got no gradient."
            )
        self.report(event.site, message, related=[(event.used_at, "the cached copies are used here")])
