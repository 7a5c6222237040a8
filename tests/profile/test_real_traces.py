"""Traces that others recorded on real GPUs, and the figures that come with them."""

from dataclasses import astuple
from functools import cache

import pytest

from ammeter.profile.trace.analysis import profile_trace
from ammeter.profile.trace.ranks import join_ranks
from tests.profile.traces import SHARED, causes, needs_shared

pytestmark = needs_shared
REFERENCE = {
    "v100_resnet50_fp32_workers0": (6, 8772, 591532, 0.6057, 0, 0),
    "v100_resnet50_fp32_workers4": (6, 8868, 594868, 0.7665, 0, 0),
    "a100_resnet_tf32_ddp": (3, 2700, 162532.340, 0.2384, 0.2376, 0.2884),
    "ampere_recsys_rank0": (2, 1154, 606519, 0.4479, 0.0903, 0.6532),
    "ampere_recsys_rank1": (2, 1104, 651026, 0.4711, 0.0863, 0.5822),
    "h100_timesformer_bf16": (1, 446, 154855.595, 0.9903, 0.3510, 0),
    "b200_llm_serving": (0, 768, 10862.916, 0.1373, 0.5970, 0.0020),
}


@cache
def real(name):
    return profile_trace(SHARED / f"{name}.json.gz")


@pytest.mark.parametrize("name", REFERENCE)
def test_reference_figures(name):
    profile = real(name)
    shares = (profile.gpu_busy_share, profile.tensor_core_share, profile.nccl_share)
    figures = (profile.steps, profile.kernel_count, profile.kernel_time_us, *shares)
    assert figures == pytest.approx(REFERENCE[name], abs=0.00005)
    assert sum(astuple(profile.breakdown)) == pytest.approx(1)
    assert profile.unknown_matrix_share == 0


def test_the_v100_waits_for_data_only_without_workers():
    without, with_workers = real("v100_resnet50_fp32_workers0"), real("v100_resnet50_fp32_workers4")
    first = without.findings[0]
    assert (first.cause, first.file, first.line) == ("input-bound", "resnet50_profiler_api.py", 42)
    assert "waits 40% of the step for data" in first.message
    assert "input-bound" not in causes(with_workers)
    assert (without.input_wait_share, with_workers.input_wait_share) == pytest.approx(
        (0.3964, 0.0102), abs=3e-4
    )
    assert 1.2 < without.step_time_us / with_workers.step_time_us <= first.max_speedup
    assert with_workers.findings[0].cause == "float32-products"


def test_the_shapes_of_an_old_trace_add_up_to_resnet50():
    forward = [row for row in real("v100_resnet50_fp32_workers0").products if not row.backward]
    per_image = sum(row.flops * row.calls for row in forward) / 32
    assert per_image == pytest.approx(2 * 4.089e9, rel=0.001)  # torchvision's figure, in multiply-adds


def test_the_a100_converts_layouts():
    everything = causes(real("a100_resnet_tf32_ddp"))
    assert everything["layout-conversions"].kernel_share == pytest.approx(0.0930, abs=1e-4)
    assert "9% of kernel time" in everything["layout-conversions"].message
    assert "communication-bound" not in everything["exposed-communication"].message
    assert not {"input-bound", "misaligned-sizes", "float32-products"} & set(everything)


def test_the_h100_has_a_misaligned_bmm():
    finding = causes(real("h100_timesformer_bf16"))["misaligned-sizes"]
    assert finding.kernel_share == pytest.approx(0.2790, abs=1e-4)
    assert all(words in finding.message for words in ("3137 in bmm", "28% of kernel time"))
    assert "3137 to 3144" in finding.fix
    assert finding.module.startswith("TimesformerSelfAttention")


def test_the_recsys_ranks_are_communication_bound():
    ranks = [real("ampere_recsys_rank0"), real("ampere_recsys_rank1")]
    job = join_ranks(ranks)
    for profile in (*ranks, job):
        assert "communication-bound" in profile.findings[0].message
    assert (job.findings[0].ranks, job.straggler.rank) == ((0, 1), 1)


def test_the_b200s_own_all_reduce_counts_as_communication():
    profile = real("b200_llm_serving")
    assert profile.breakdown.communication * profile.step_time_us > 0.18 * profile.kernel_time_us
    assert list(causes(profile)) == ["launch-bound"]
    assert f"{profile.kernel_count} kernels in the trace" in profile.findings[0].message
