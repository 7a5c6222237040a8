"""Metrics that equal the single-process result on any number of ranks."""

from ammeter.train.metrics import Accuracy, Collection, Mean, Sum

__all__ = ["Accuracy", "Collection", "Mean", "Sum"]
