"""Each cause on a trace that has it, and on a near miss that must stay quiet."""

from dataclasses import astuple

import pytest

from ammeter.profile.trace.ranks import join_ranks
from ammeter.report.profile_wording import summary
from tests.profile.traces import ALL_REDUCE, FLOAT, HALF, PLAIN_GEMM, TENSOR_GEMM, Run, causes, repeated


def near(value):
    return pytest.approx(value, abs=0.02)


@pytest.fixture
def found(tmp_path):
    return lambda body, **settings: causes(repeated(body, **settings).profile(tmp_path))


def test_a_healthy_step_has_no_cause_and_nothing_to_gain(tmp_path):
    profile = repeated(lambda run: (run.load(100), run.compute(5000), run.sync())).profile(tmp_path)
    assert profile.findings == ()
    assert (profile.tensor_core_share, profile.precision_ceiling) == (1, 1)


def test_the_step_is_split_by_what_the_gpu_does(tmp_path):
    def step(run):
        run.load(2000)
        run.host += 1000
        run.launch("Memcpy HtoD (Pinned -> Device)", 500, "gpu_memcpy")
        run.compute(3000)
        run.op("add", 2000)
        run.launch(ALL_REDUCE, 2500, start=run.gpu - 1000)
        run.gpu += 1500
        run.sync()

    profile = repeated(step).profile(tmp_path)
    assert astuple(profile.breakdown) == pytest.approx((0.2, 0.1, 0.05, 0.15, 0.3, 0.2), abs=0.002)
    assert sum(astuple(profile.breakdown)) == pytest.approx(1)
    assert profile.precision_ceiling == near(1 / 0.9)
    assert [finding.share for finding in profile.findings] == sorted(f.share for f in profile.findings)[::-1]


def test_a_host_that_runs_far_ahead_does_not_shorten_the_step(tmp_path):
    run = Run()
    run.gpu = 50_000  # still at work on steps from before the trace
    for _ in range(3):
        with run.step():
            run.compute(10_000)
    profile = run.profile(tmp_path)
    assert (profile.step_time_us, profile.breakdown.tensor_core_kernels) == (10_000, 1)


def test_the_stub_of_a_last_step_does_not_count_towards_step_time(tmp_path):
    run = repeated(lambda run: (run.compute(5000), run.sync()), steps=2)
    with run.step():
        pass
    profile = run.profile(tmp_path)
    assert (profile.steps, round(profile.step_time_us, -2)) == (3, 5000)


def test_unrecognised_matrix_kernels_are_reported_as_unknown(tmp_path):
    profile = repeated(lambda run: (run.op("mm", 3000, "zx9_128"), run.compute(1000))).profile(tmp_path)
    assert (profile.tensor_core_share, profile.unknown_matrix_share) == (0.25, 0.75)
    assert (profile.unknown_matrix_kernels, profile.findings) == (("zx9_128",), ())


@pytest.mark.parametrize(("workers", "advice"), [(False, "has no workers"), (True, "Raise num_workers")])
def test_input_bound(found, workers, advice):
    def step(run):
        with run.frame("train.py(40): main"):
            run.load(3000, workers)
        run.compute(7000)
        run.sync()

    finding = found(step)["input-bound"]
    assert (finding.share, finding.max_speedup) == (near(0.3), near(1 / 0.7))
    assert (finding.file, finding.line) == ("train.py", 40)
    assert advice in finding.fix


def test_a_wait_for_data_that_the_gpu_hides_is_no_cause(found):
    assert found(lambda run: (run.compute(7000), run.load(6900), run.sync())) == {}


def test_a_loader_on_a_prefetching_thread_is_no_cause(found):
    def step(run):
        start, run.thread = run.host, 5
        run.load(3000)
        run.host, run.thread = start + 1000, 1
        run.compute(9000)
        run.sync()

    assert "input-bound" not in found(step)


def small_ops(run, count, kernel_us, host_us):
    for _ in range(count):
        run.host += host_us
        run.op("add", kernel_us)


def test_launch_bound(found):
    assert found(lambda run: small_ops(run, 50, 5, 16))["launch-bound"].share == near(0.75)
    assert found(lambda run: small_ops(run, 50, 25, 16)) == {}


def test_host_syncs_are_charged_with_the_idle_time_after_them(found):
    def step(run):
        small_ops(run, 50, 4, 36)
        run.compute(6000)
        with run.frame("train.py(77): log"):
            run.sync()

    everything = found(step, steps=20)
    assert list(everything) == ["host-syncs"]  # and not again as launch-bound
    assert (everything["host-syncs"].share, everything["host-syncs"].line) == (near(0.22), 77)


def test_a_sync_that_does_not_wait_is_not_blamed(found):
    assert list(found(lambda run: (small_ops(run, 50, 4, 36), run.sync()))) == ["launch-bound"]


def test_host_work_is_named_after_what_covers_the_gap(found):
    def step(run):
        with run.frame("train.py(5): main"), run.frame("augment.py(9): warp"):
            run.host += 6000
        run.compute(100)

    (finding,) = found(step).values()
    assert (finding.cause, finding.file, finding.line) == ("host-work", "augment.py", 9)


@pytest.mark.parametrize(("spacing", "expected"), [(1, ["host-work"]), (9000, [])])
def test_gaps_are_not_blamed_on_the_host_when_events_were_taken_out(tmp_path, spacing, expected):
    def step(run):
        run.host += 6000
        run.op("add", 100, **{"External id": run.steps * spacing})

    profile = repeated(step, steps=8).profile(tmp_path)
    assert list(causes(profile)) == expected
    assert any("taken out" in note for note in profile.notes) == (not expected)


def test_transfers_count_only_where_no_kernel_overlaps(found):
    copy = "Memcpy HtoD (Pageable -> Device)"
    finding = found(lambda run: (run.launch(copy, 2000, "gpu_memcpy"), run.compute(8000)))["slow-transfers"]
    assert finding.share == near(0.2)
    assert "pin_memory" in finding.fix
    assert found(lambda run: (run.compute(8000), run.launch(copy, 2000, "gpu_memcpy", run.gpu - 3000))) == {}


def test_exposed_communication(found):
    def message(time):
        return found(lambda run: (run.compute(4000), run.launch(ALL_REDUCE, time)))[
            "exposed-communication"
        ].message

    assert "communication-bound" in message(6000)
    assert "communication-bound" not in message(1000)
    assert found(lambda run: (run.compute(8000), run.launch(ALL_REDUCE, 6000, start=run.gpu - 6100))) == {}


def test_float32_products_get_the_advice_for_their_gpu(found):
    def step(run):
        run.op("mm", 8000, PLAIN_GEMM, [[4096, 4096], [4096, 4096]])

    on_ampere = found(step)["float32-products"]
    assert "TF32" in on_ampere.fix
    assert on_ampere.max_speedup == pytest.approx(8000 / (2 * 4096**3 / 312e6), rel=0.01)
    assert "TF32" not in found(step, device="t4")["float32-products"].fix
    assert found(step, device="p100") == {}
    assert found(lambda run: run.op("mm", 8000, PLAIN_GEMM, [[4096, 4096], [4096, 1]])) == {}
    assert found(lambda run: run.op("mm", 8000, "volta_dgemm_64x64_nn", [[64, 64], [64, 64]], "double")) == {}


@pytest.mark.parametrize(
    ("kernel", "dtype", "size", "advice"),
    [
        ("cutlass_80_tensorop_f16_s16816gemm_f16_64x64_tn_align1", HALF, 50257, "50257 to 50264"),
        ("cutlass_80_tensorop_s1688gemm_64x64_tn_align2", FLOAT, 1002, "1002 to 1004"),
        ("volta_sgemm_fp16_128x64_tn", HALF, 999, "999 to 1000"),
        ("cutlass_80_tensorop_s1688gemm_64x64_tn_align4", FLOAT, 1004, None),
        (TENSOR_GEMM, HALF, 999, None),
    ],
)
def test_misaligned_sizes_need_a_kernel_that_shows_them(found, kernel, dtype, size, advice):
    everything = found(lambda run: run.op("mm", 5000, kernel, [[512, 768], [768, size]], dtype))
    assert list(everything) == ["misaligned-sizes"] * bool(advice)
    assert not advice or advice in everything["misaligned-sizes"].fix


def test_layout_conversions(found):
    def step(time):
        return lambda run: (run.op("convolution", time, "cudnn::nchwToNhwcKernel<__half>"), run.compute(8000))

    assert found(step(2000))["layout-conversions"].kernel_share == near(0.2)
    assert found(step(100)) == {}


@pytest.mark.parametrize(
    ("cause", "shapes", "options"),
    [
        ("few-channel-convolutions", ([64, 3, 64, 64], [64, 3, 3, 3]), {}),
        ("few-channel-convolutions", ([64, 64, 64, 64], [64, 1, 3, 3]), {"groups": 64}),
        ("strided-convolutions", ([64, 64, 64, 64], [128, 64, 4, 4]), {"stride": 2}),
        ("transposed-convolutions", ([64, 128, 32, 32], [128, 64, 4, 4]), {"stride": 2, "transposed": True}),
    ],
)
def test_a_kind_of_convolution_is_a_cause_only_if_it_ran_slowly(found, cause, shapes, options):
    def step(time):
        return lambda run: (
            run.conv(time, *shapes, **options),
            run.conv(150, [64, 64, 64, 64], [64, 64, 3, 3]),
        )

    assert list(found(step(900))) == [cause]
    assert found(step(60)) == {}


@pytest.mark.parametrize(("mode", "blames_atomics"), [("bilinear2d", True), ("nearest2d", False)])
def test_upsampling_backward_is_traced_to_its_forward_line(found, mode, blames_atomics):
    def step(run):
        with run.frame("unet.py(31): forward"), run.frame("nn.Module: Upsample_2"):
            run.op(f"upsample_{mode}", 100, **{"Sequence number": run.steps})
        run.compute(6900)
        with run.backward(run.steps):
            run.op(f"upsample_{mode}_backward", 3000)

    finding = found(step)["upsampling-backward"]
    assert (finding.share, finding.line, finding.module) == (near(0.3), 31, "Upsample_2")
    assert ("atomic" in finding.message) == blames_atomics


def test_unfused_attention_is_not_any_softmax(found):
    def step(run, attends=True):
        run.op("bmm", 1000, TENSOR_GEMM, [[24, 512, 64], [24, 64, 512]], HALF)
        run.op("_softmax", 2000, dims=[[2, 12, 512, 512 if attends else 10]])
        run.op("bmm", 1000, TENSOR_GEMM, [[24, 512, 512], [24, 512, 64]], HALF)

    assert found(step)["unfused-attention"].share == near(0.5)
    assert found(lambda run: step(run, attends=False)) == {}


def test_casts_and_scaling(found):
    def step(run, wrapper="aten::_to_copy"):
        run.compute(8000)
        with run.span(wrapper, "cpu_op"):
            run.op("copy_", 1700)
        run.op("_amp_foreach_non_finite_check_and_unscale_", 300)

    finding = found(step)["casts-and-scaling"]
    assert finding.share == near(0.2)
    assert "bfloat16 needs no GradScaler" in finding.fix
    assert found(lambda run: step(run, "aten::clone")) == {}


@pytest.mark.parametrize(
    ("optimizer", "op", "advice"),
    [
        ("AdamW", "_foreach_add_", "fused=True"),
        ("RMSprop", "add_", "foreach=True"),
        ("RMSprop", "_foreach_add_", None),
        ("AdamW", "_fused_adamw_", None),
        ("Homemade", "add_", None),
    ],
)
def test_unfused_optimizer(found, optimizer, op, advice):
    def step(run):
        with run.span(f"Optimizer.step#{optimizer}.step"):
            run.op("add", 4000)  # a closure's forward and backward passes are not the optimizer's
            with run.backward():
                run.op("add", 4000)
            run.op(op, 2000)

    everything = found(step)
    assert list(everything) == ["unfused-optimizer"] * bool(advice)
    if advice:
        assert advice in everything["unfused-optimizer"].fix
        assert everything["unfused-optimizer"].share == near(0.2)


def rank(tmp_path, number, loading, step_us=10_000, **settings):
    def step(run):
        run.load(loading)
        run.compute(4000)
        run.launch(ALL_REDUCE, step_us - 4000 - loading)
        run.sync()

    return repeated(step, rank=number, **{"world_size": 3} | settings).profile(tmp_path)


def test_the_straggler_is_the_rank_that_the_others_wait_for(tmp_path):
    job = join_ranks([rank(tmp_path, 2, 0), rank(tmp_path, 1, 5000), rank(tmp_path, 0, 0)])
    everything = causes(job)
    assert (job.straggler.rank, job.straggler.wait_share) == (1, near(0.5))
    assert "input wait" in everything["straggler"].message
    assert (everything["input-bound"].ranks, everything["exposed-communication"].ranks) == ((1,), (0, 1, 2))


@pytest.mark.parametrize(("delay", "named"), [(300, False), (700, True)])
def test_the_heading_names_a_straggler_only_if_the_findings_do(tmp_path, delay, named):
    job = join_ranks([rank(tmp_path, 0, 0), rank(tmp_path, 1, delay)])
    (heading,) = summary(job)
    assert job.straggler.rank == 1
    assert ("straggler" in heading) == ("straggler" in causes(job)) == named


def test_copies_and_fills_are_not_counted_as_kernels(tmp_path):
    def step(run):
        for _ in range(10):
            run.op("add", 3)
            run.launch("Memcpy DtoD (Device -> Device)", 1, "gpu_memcpy")
            run.launch("Memset (Device)", 1, "gpu_memset")
            run.host += 50

    profile = repeated(step).profile(tmp_path)
    assert (profile.steps, profile.kernel_count) == (4, 40)
    assert "10 kernels a step, 3 µs each" in causes(profile)["launch-bound"].message


def test_even_ranks_and_different_steps_have_no_straggler(tmp_path):
    assert join_ranks([rank(tmp_path, 0, 100), rank(tmp_path, 1, 120)]).straggler is None
    assert join_ranks([rank(tmp_path, 0, 0), rank(tmp_path, 1, 0, step_us=30_000)]).straggler is None


def test_traces_of_different_jobs_are_not_compared(tmp_path):
    for other in (rank(tmp_path, 0, 5000), rank(tmp_path, 1, 5000, world_size=8)):
        job = join_ranks([rank(tmp_path, 0, 0), other])
        assert (job.one_job, job.straggler, len(job.traces)) == (False, None, 2)
