"""`ammeter profile --trace` beside HolisticTraceAnalysis: CPU seconds on the same files, imports left out.

python benchmarks/profile_speed.py TRACE...
"""

import logging
import sys
import time
import warnings
from pathlib import Path

from hta.trace_analysis import TraceAnalysis

from ammeter.profile.trace.analysis import profile_trace

ROUNDS = 3


def with_hta(path):
    """Less than ammeter does: the load, the temporal breakdown and the kernel breakdown."""
    analysis = TraceAnalysis(trace_files={0: str(path)}, trace_dir=str(path.parent))
    analysis.get_temporal_breakdown(visualize=False)
    analysis.get_gpu_kernel_breakdown(visualize=False)


def seconds(function, path):
    start = time.process_time()
    function(path)
    return time.process_time() - start


def main():
    logging.disable()
    warnings.simplefilter("ignore")
    for path in (Path(name).resolve() for name in sys.argv[1:]):
        ours, theirs, failure = [], [], None
        for _ in range(ROUNDS):
            ours.append(seconds(profile_trace, path))
            try:
                theirs += [] if failure else [seconds(with_hta, path)]
            except Exception as error:
                failure = f"HTA fails: {type(error).__name__}: {str(error)[:60]}"
        peer = failure or f"HTA {min(theirs):.2f} s, {min(theirs) / min(ours):.1f}x"
        print(f"{path.name:40} ammeter {min(ours):.2f} s, {peer}")


if __name__ == "__main__":
    main()
