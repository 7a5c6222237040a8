"""Each example learns in float16 on a virtual V100, and draws no finding."""

import io
import os
import re
import runpy
import statistics
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest
import torch

import ammeter
from ammeter.hardware.gpus import find_gpu
from ammeter.virtual.device import virtual_gpu
from tests.train.ranks import on_ranks

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments, watched=True):
    """The figures that the example printed for each epoch."""
    with ExitStack() as stack:
        output = stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(mock.patch.object(sys, "argv", [name, *map(str, arguments)]))
        stack.enter_context(virtual_gpu(find_gpu("v100"), count=2))
        report = stack.enter_context(ammeter.watch()) if watched else None
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert not watched or [(finding.rule, finding.message) for finding in report.findings] == []
    lines = [line for line in output.getvalue().splitlines() if line.startswith("epoch")]
    return [[float(figure) for figure in re.findall(r"\d+\.\d+", line)] for line in lines]


@pytest.mark.cuda_build
def test_image_and_table():
    pytest.importorskip("torchvision")
    ((accuracy,),) = run("image_and_table.py", "--epochs", 1, "--samples", 256)
    assert accuracy > 0.7


@pytest.mark.cuda_build
def test_swin_mixup():
    pytest.importorskip("torchvision")
    (first_loss, _), (last_loss, accuracy) = run("swin_mixup.py", "--epochs", 2)
    assert last_loss < first_loss and accuracy > 0.5


def test_field_fft():
    errors = run("field_fft.py", "--epochs", 3)
    assert errors[-1][0] < errors[0][0] / 3


def test_dcgan_learns():
    (*_, first_gap), (*_, last_gap) = run("dcgan.py", "--epochs", 2)
    assert last_gap < 0.85 * first_gap


def test_dcgan_in_float16_tracks_float32_over_several_seeds():
    def losses(precision, seed):
        epochs = run("dcgan.py", "--epochs", 2, "--precision", precision, "--seed", seed, watched=False)
        return [statistics.mean(figures) for figures in zip(*epochs, strict=True)][:2]

    for seed in range(3):
        assert losses("fp16", seed) == pytest.approx(losses("fp32", seed), rel=0.1)


def _ddp_digits(rank, folder):
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()  # the example starts its own
    start = torch.distributed.init_process_group
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    printed = []
    for epochs in (1, 2):

        def meet_in_a_file(backend, store=folder / f"store-{epochs}"):
            start(backend, f"file://{store}", rank=rank, world_size=2)

        with mock.patch.object(torch.distributed, "init_process_group", meet_in_a_file):
            printed.append(run("ddp_digits.py", "--epochs", epochs, "--folder", folder))
    return printed


def test_ddp_digits_counts_each_image_once_keeps_the_best_and_resumes(tmp_path):
    (first, resumed), _ = on_ranks(2, _ddp_digits, tmp_path)
    assert (len(first), len(resumed)) == (1, 1)
    best = torch.load(tmp_path / "best.pt", map_location="cpu", weights_only=True)["metric"]
    assert best > 0.8 and [round(best, 4)] == max(first + resumed)
    assert best * 357 == pytest.approx(round(best * 357), abs=1e-9)
