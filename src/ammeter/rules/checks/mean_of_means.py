import math
import statistics

from ammeter.observe.events import BatchesAveraged
from ammeter.rules.rule import Rule, on, plural


class MeanOfMeans(Rule):
    """A figure from an evaluation gives every batch's mean the same weight, though the batches differ in
    size.

    Training losses and progress figures shown while the loader runs are not judged.
    """

    name = "mean-of-means"
    severity = "warning"
    summary = "Per-batch evaluation means over unequal batches are averaged with equal weights."
    why = (
        "The samples of a short last batch count for more than the others, so the figure is wrong and "
        "changes with the batch size."
    )
    fix = (
        "Add up sums and counts, or multiply each mean by its batch's size, and divide once at the end. "
        "`ammeter.metrics.Mean` and `Accuracy` do that."
    )
    wrong = """
        for x, y in loader:
            total += criterion(model(x), y).item()
        mean = total / len(loader)
    """
    right = """
        for x, y in loader:
            total += criterion(model(x), y).item() * len(y)
        mean = total / len(loader.dataset)
    """
    needs = "no figure was averaged over an evaluation's batches"

    @on(BatchesAveraged)
    def averaged(self, event: BatchesAveraged) -> None:
        self.exercised = True
        shares = event.shares
        sizes = [share.rows for share in shares]
        if min(sizes) == max(sizes) or not all(
            math.isclose(s.weight, shares[0].weight, rel_tol=1e-4) for s in shares
        ):
            return
        message = (
            f"Means over batches of {max(sizes)} and of {plural(min(sizes), 'sample')} were given equal "
            "weight"
        )
        if event.complete:
            equal = statistics.fmean(share.mean for share in shares)
            weighted = sum(share.mean * share.rows for share in shares) / sum(sizes)
            message += (
                f": that gives {equal:.4g}, where the mean over all {sum(sizes):,} samples is {weighted:.4g}"
            )
        self.report(event.site, message + ".")
