"""The library that people train with. Import its names from `ammeter`."""

from ammeter.train import metrics
from ammeter.train.checkpoints import Checkpoints
from ammeter.train.evaluation import EvalSampler, gather
from ammeter.train.float32 import in_fp32, keep_fp32
from ammeter.train.prefetching import prefetch
from ammeter.train.stepper import Stepper

__all__ = ["Checkpoints", "EvalSampler", "Stepper", "gather", "in_fp32", "keep_fp32", "metrics", "prefetch"]
