"""The forecast's error: its time for each product whose shapes a trace recorded, over the time measured.

python benchmarks/profile_forecast.py TRACE...

A trace that does not name its GPU is taken to be from an A100.
"""

import sys
from pathlib import Path
from statistics import median

from ammeter.hardware.gpus import GPUS
from ammeter.profile.script.costs import product_kernels
from ammeter.profile.trace.analysis import workload_of
from ammeter.profile.trace.devices import device_of
from ammeter.profile.trace.reading import read_trace
from ammeter.profile.trace.timeline import build_timeline


def main():
    print(
        "trace | GPU | shapes | their share of kernel time | forecast / measured | median miss | worst miss"
    )
    for path in map(Path, sys.argv[1:]):
        trace = read_trace(path)
        work = workload_of(trace, build_timeline(trace), device_of(trace.header))
        gpu = work.gpu or GPUS["a100"]
        times = {}
        for each in work.operations:
            if each.product and each.precision:
                kernels = product_kernels(each.op, each.product, each.precision, gpu)
                pair = times.setdefault((each.op, each.product.text), [0, 0])
                pair[0] += each.calls * sum(kernel.time_us for kernel in kernels)
                pair[1] += each.time_us
        if not times:
            print(f"{path.name} | records no shapes")
            continue
        forecast, measured = map(sum, zip(*times.values(), strict=True))
        misses = [max(ours / real, real / ours) for ours, real in times.values()]
        print(
            f"{path.name} | {gpu.name} | {len(times)} | {measured / work.kernel_time_us:.0%} | "
            f"{forecast / measured:.2f} | {median(misses):.2f}x | {max(misses):.1f}x"
        )


if __name__ == "__main__":
    main()
