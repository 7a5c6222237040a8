"""One `update` of ammeter's metrics and of torchmetrics', over a hand-written sum that stays on the device.

    OMP_NUM_THREADS=1 python benchmarks/metrics.py

They take turns, timed in CPU seconds. Each turn is long enough to include the work that is done in bulk.
"""

import statistics
import time

import torch
import torchmetrics

from ammeter import metrics

ROUNDS, UPDATES, BATCH = 25, 256, 64
loss = torch.rand((), requires_grad=True) * 1
logits, classes = torch.randn(BATCH, 10), torch.randint(10, (BATCH,))
scores, labels = torch.randn(BATCH), torch.randint(2, (BATCH,))


class ByHand:
    def __init__(self):
        self.total, self.correct, self.count = torch.zeros(()), torch.zeros((), dtype=torch.long), 0

    def sum(self, value):
        self.total += value.detach()

    def mean(self, value, weight):
        self.total += value.detach() * weight
        self.count += weight

    def binary(self, logits, target):
        self.correct += ((logits > 0) == target).sum()
        self.count += len(target)

    def multiclass(self, logits, target):
        self.correct += (logits.argmax(1) == target).sum()
        self.count += len(target)


CASES = {
    "Sum": ((loss,), ByHand().sum, metrics.Sum(), torchmetrics.SumMetric()),
    "Mean": ((loss, BATCH), ByHand().mean, metrics.Mean(), torchmetrics.MeanMetric()),
    "Accuracy, binary": (
        (scores, labels),
        ByHand().binary,
        metrics.Accuracy(),
        torchmetrics.Accuracy("binary"),
    ),
    "Accuracy, 10 classes": (
        (logits, classes),
        ByHand().multiclass,
        metrics.Accuracy(),
        torchmetrics.Accuracy("multiclass", num_classes=10),
    ),
}


def seconds(update, arguments):
    start = time.process_time()
    for _ in range(UPDATES):
        update(*arguments)
    return (time.process_time() - start) / UPDATES


def main():
    for name, (arguments, by_hand, ours, theirs) in CASES.items():
        rounds = [
            [seconds(f, arguments) for f in (by_hand, ours.update, theirs.update)] for _ in range(ROUNDS)
        ]
        base = statistics.median(times[0] for times in rounds)
        ratios = [statistics.median(times[i] / times[0] for times in rounds) for i in (1, 2)]
        print(f"{name}: by hand {base * 1e6:.1f} us, ammeter {ratios[0]:.2f}x, torchmetrics {ratios[1]:.1f}x")


if __name__ == "__main__":
    main()
