"""Runs torch's own operator samples on a real GPU: plainly, under `ammeter.watch()`, and on the virtual GPU.

    python benchmarks/operator_agreement.py [--rehearse]

Each sample runs in four types, under autocast, and with each of its tensors left on the CPU. It needs
`expecttest`. With --rehearse, the virtual GPU plays the real one for a few operators.
"""

import argparse
import itertools
import multiprocessing
import warnings
from collections import Counter, defaultdict
from contextlib import nullcontext

import torch
from torch.utils._pytree import tree_leaves, tree_map

import ammeter
from ammeter.hardware.gpus import find_gpu, gpu_named
from ammeter.virtual.device import virtual_gpu

TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int64)
# Compiled at run time, sparse, private, or with no values to compare.
LEFT_OUT = ("jiterator", "special.", "polygamma", "igamma", "sparse", "empty", "torch.", "_refs")
SAMPLES, WORKERS = 3, 4


def operators():
    torch.backends.disable_global_flags = lambda: None  # importing the table would freeze them
    from torch.testing._internal import common_methods_invocations, common_utils

    common_utils.extract_test_fn = lambda: None  # it searches the stack for each sample
    return [op for op in common_methods_invocations.op_db if not any(word in op.name for word in LEFT_OUT)]


def trials(op):
    """Each is a sample's arguments, whether autocast is on, and which of its tensors stays on the CPU."""
    for dtype in TYPES:
        torch.manual_seed(0)
        try:
            samples = list(itertools.islice(op.sample_inputs("cpu", dtype), 8 * SAMPLES))
        except Exception:
            continue
        samples = [each for each in samples if len(getattr(each.input, "shape", [0]))] or samples
        for sample in samples[:: max(len(samples) // SAMPLES, 1)][:SAMPLES]:
            given = sample.input, sample.args, sample.kwargs
            yield given, False, None
            if dtype in TYPES[:2]:
                yield given, True, None
            count = sum(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(given))
            if dtype == torch.float32 and count > 1:
                yield from ((given, False, position) for position in range(min(count, 4)))


def outcome(op, given, autocast, stays):
    """The results and the first tensor's gradient, each with its kind of device; None if it is refused."""
    tensors = []

    def place(value):
        if not isinstance(value, torch.Tensor):
            return "cuda" if isinstance(value, str | torch.device) and str(value) == "cpu" else value
        tensors.append(value.detach().to("cpu" if len(tensors) == stays else "cuda", copy=True))
        trains = len(tensors) == 1 and value.is_floating_point() and op.supports_autograd
        return tensors[-1].requires_grad_(trains)

    first, args, kwargs = tree_map(place, given)
    try:
        with torch.autocast("cuda", enabled=autocast):
            results = [t for t in tree_leaves(op.op(first, *args, **kwargs)) if isinstance(t, torch.Tensor)]
        if output := [t for t in results if t.requires_grad and t.is_floating_point()][:1]:
            direction = torch.linspace(-1, 2, output[0].numel()).reshape(output[0].shape).to(output[0])
            grad = torch.autograd.grad(output, tensors[0], direction, allow_unused=True)[0]
            results += [] if grad is None else [grad]
        return [t.detach().to_dense().cpu() for t in results]
    except Exception as error:
        if "CUDA error" in str(error):
            raise
        return None


def difference(expected, found, is_random):
    if expected is None or found is None:
        return "same" if expected is found else "refuses" if found is None else "allows"
    if [(t.dtype, t.shape) for t in expected] != [(t.dtype, t.shape) for t in found]:
        return "other type or shape"
    for right, ours in () if is_random else zip(expected, found, strict=True):
        rounding = 2**-7 if right.dtype == torch.bfloat16 else 2**-10
        right, ours = (t.to(torch.complex128).nan_to_num(0, 1e30, -1e30).flatten() for t in (right, ours))
        if right.numel() and (right - ours).abs().max() > 4 * rounding * right.abs().max().clamp(min=1e-3):
            return "other values"
    return "same"


def measure(job):
    shard, rehearse = job
    warnings.simplefilter("ignore")
    gpu = find_gpu("h100") if rehearse else gpu_named(torch.cuda.get_device_name())
    counts = defaultdict(Counter)
    for op in operators()[shard :: 100 if rehearse else WORKERS]:
        made, outcomes = list(trials(op)), {}
        is_random = "wrapper_set_seed" in getattr(getattr(op.op, "__code__", None), "co_names", ())
        for way in ("plain", "watched", "virtual"):
            with (
                virtual_gpu(gpu) if rehearse or way == "virtual" else nullcontext(),
                ammeter.watch() if way == "watched" else nullcontext(),
            ):
                outcomes[way] = [outcome(op, *trial) for trial in made]
        for way in ("watched", "virtual"):
            for trial, expected, found in zip(made, outcomes["plain"], outcomes[way], strict=True):
                kind = difference(expected, found, is_random and way == "virtual")
                is_mixed = kind == "allows" and trial[2] is not None
                counts[way, "allows mixed devices" if is_mixed else kind][op.full_name] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    rehearse = parser.parse_args().rehearse
    totals = defaultdict(Counter)
    with multiprocessing.get_context("spawn").Pool(WORKERS) as pool:
        for counts in pool.imap_unordered(measure, [(shard, rehearse) for shard in range(WORKERS)]):
            for key, names in counts.items():
                totals[key] += names
    for (way, kind), names in sorted(totals.items()):
        listed = "" if kind == "same" else ": " + " ".join(sorted(names))
        print(f"{way}, {kind}: {names.total():,} trials of {len(names)} operators{listed}")


if __name__ == "__main__":
    main()
