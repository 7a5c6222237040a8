"""Runs the same training in two precisions, and finds where they part."""

from ammeter.compare.function import compare_precision

__all__ = ["compare_precision"]
