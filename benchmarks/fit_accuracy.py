"""Holds `ammeter fit` against peaks that others measured on real GPUs.

    python benchmarks/fit_accuracy.py [--runs FOLDER] [--large] [--batches]

FOLDER holds `runs.json`, with rows of xMem's measurements, and `train.py`, which repeats a row's job. It
needs torchvision and Transformers. `--large` runs three published Llama jobs. `--batches` also runs each
row at the largest batch that `fit` names, and 5% above it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

GIB = 2**30
JOBS = Path(__file__).with_name("fit_jobs.py")
# From torchtitan's benchmark of December 2024, and torchtune's README of November 2024.
LARGE = [
    ("Llama 3.1 8B, FSDP2 on 8", ["--gpu", "h100-96gb", "--nproc", 8, JOBS, "titan"], "reserved", 82.4),
    ("Llama 3.1 8B, FSDP2 on 128", ["--gpu", "h100-96gb", "--nproc", 128, JOBS, "titan"], "reserved", 67.0),
    ("Llama 3.2 3B, one A100", ["--gpu", "a100", JOBS, "tune"], "allocated", 60.0),
]


def fit(*words):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "fit.json")
        command = [sys.executable, "-m", "ammeter", "fit", "-q", "--json", report, *words]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode > 1:
            sys.exit(done.stdout + done.stderr)
        return json.loads(report.read_text())


def show(name, forecast, measured, more=""):
    error = forecast / measured - 1
    print(f"{name:<30} {forecast / GIB:>8.2f} {measured / GIB:>8.2f} {error:>+7.1%}  {more}", flush=True)
    return abs(error)


def summarise(name, errors):
    close = sum(error <= 0.1 for error in errors)
    print(f"{name}: median error {median(errors):.1%}; {close} of {len(errors)} within 10%")


def small_runs(folder, with_batches):
    errors, peer = [], []
    for row in json.loads((folder / "runs.json").read_text()):
        words = ["--gpu", "rtx" + row["gpu"].split()[-1], folder / "train.py", "--model", row["model"]]
        words += ["--optimizer", row["optimizer"], "--zero-grad", row["zero_grad"], "--batch"]
        report = fit(*words, row["batch"])
        more = f"{'fits' if report['fits'] else 'DOES NOT FIT'}, up to {report['largest_batch']}"
        if with_batches:
            largest = report["largest_batch"]
            tried = {batch: fit(*words, batch)["fits"] for batch in (largest, largest + -(-largest // 20))}
            more += f"; run again: {tried}"
        errors.append(show(row["id"], report["peak_reserved_bytes"], row["measured_bytes"], more))
        peer.append(abs(row["xmem_bytes"] / row["measured_bytes"] - 1))
    summarise("ammeter", errors)
    summarise("xMem", peer)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=Path, metavar="FOLDER")
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--batches", action="store_true")
    args = parser.parse_args()
    print(f"{'GiB':<30} forecast measured   error")
    if args.runs:
        small_runs(args.runs, args.batches)
    for name, words, counter, measured in LARGE if args.large or not args.runs else ():
        show(name, fit(*words)[f"peak_{counter}_bytes"], measured * GIB, counter)


if __name__ == "__main__":
    main()
