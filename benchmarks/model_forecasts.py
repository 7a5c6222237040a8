"""Holds the forecasts of `fit` and `profile` against the models of `jobs/models.py` on a real GPU.

    python benchmarks/model_forecasts.py [--measure GPU] [JOB...]

It uses the H100's figures in `jobs/h100.json`, and so needs no GPU. `--measure` takes them from this
machine's GPU, which it is told the name of.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from jobs import models

SCRIPT = Path(models.__file__)
NO_GPU = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}


def report(command, gpu, name):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        words = [sys.executable, "-m", "ammeter", command, "--gpu", gpu, "--json", path, SCRIPT, name]
        done = subprocess.run(words, capture_output=True, text=True, env=NO_GPU, check=False)
        if done.returncode > 1:
            sys.exit(done.stdout + done.stderr)
        return json.loads(path.read_text())


def forecast(gpu, name):
    memory, time = report("fit", gpu, name), report("profile", gpu, name)
    busy = time["breakdown"]["tensor_core_kernels"] + time["breakdown"]["other_kernels"]
    return {
        "reserved": memory["peak_reserved_bytes"],
        "allocated": memory["peak_allocated_bytes"],
        "kernel_seconds": time["step_time_us"] * busy / 1e6,
        "seconds": time["step_time_us"] / 1e6,
    }


def measure(name):
    return json.loads(subprocess.check_output([sys.executable, SCRIPT, name, "--measure"]).splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", metavar="GPU")
    parser.add_argument("jobs", nargs="*", default=[*models.JOBS, *models.HELD_OUT])
    args = parser.parse_args()
    if args.measure:
        real = {name: measure(name) for name in args.jobs}
    else:
        real = json.loads(SCRIPT.with_name("h100.json").read_text())
    errors = {}
    print(f"{'forecast / measured - 1':<26}reserved allocated   kernels      step")
    with ThreadPoolExecutor(2) as pool:
        forecasts = pool.map(lambda name: forecast(args.measure or "h100", name), args.jobs)
        for name, ours in zip(args.jobs, forecasts, strict=True):
            errors[name] = {key: ours[key] / real[name][key] - 1 for key in ours}
            print(f"{name:<24}", *(f"{error:>+9.1%}" for error in errors[name].values()), flush=True)
    for title, names in (("in view", models.JOBS), ("held out", models.HELD_OUT), ("all", errors)):
        rows = [errors[name] for name in names if name in errors]
        for key in rows[0] if rows else ():
            column = [row[key] for row in rows]
            print(
                f"{title}, {key}: median error {median(map(abs, column)):.1%}; "
                f"{sum(abs(error) <= 0.1 for error in column)} of {len(column)} within 10%; "
                f"from {min(column):+.1%} to {max(column):+.1%}"
            )


if __name__ == "__main__":
    main()
