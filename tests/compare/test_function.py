import json
import math
import random
from functools import partial

import pytest
import torch
from torch import nn

from ammeter import compare_precision, keep_fp32
from ammeter.base.errors import UsageError
from ammeter.report.compare_text import scale_sentence
from tests.compare import models
from tests.compare.models import batches, cross_entropy

compare = partial(compare_precision, loss=cross_entropy, batches=batches(2), gpu="v100")


def module(comparison, name):
    return next(each for each in comparison.modules if each.name == name)


def test_a_healthy_model_keeps_nothing_and_is_left_as_it_was():
    net = models.healthy()
    weights = {name: weight.clone() for name, weight in net.state_dict().items()}
    states = torch.get_rng_state(), random.getstate(), nn.Module.__call__, torch.Tensor.backward
    result = compare(net, batches=batches(4), optimizer=partial(torch.optim.Adam, lr=1e-3))

    assert (result.verdict, result.keep_fp32, result.cure) == ("not-precision", [], None)
    assert str(result).startswith("Precision is not the explanation")
    assert len(result.modules) >= 50
    assert 0 < result.loss_gap < 5 * result.last_bit_gap < 0.01
    assert all(each.own_error < 0.002 and each.gradient_cosine > 0.999 for each in result.modules)
    assert result.loss_scales[0] < 1 < result.loss_scales[1]

    assert all(torch.equal(weight, weights[name]) for name, weight in net.state_dict().items())
    assert all(weight.grad is None for weight in net.parameters())
    assert torch.equal(torch.get_rng_state(), states[0])
    assert (random.getstate(), nn.Module.__call__, torch.Tensor.backward) == states[1:]


def test_a_norm_that_overflows_silently_is_told_from_the_modules_that_inherit():
    result = compare(models.overflowing_norm(2), gpu="a100")
    assert result.code == ['ammeter.keep_fp32(model, ["blocks.2.norm"])']
    assert "bfloat16" in result.advice[0]
    assert [each.name for each in result.modules if each.own_error > 0.01] == ["blocks.2.norm"]
    assert module(result, "blocks.2.norm").forward.flushed > 0.9
    assert module(result, "blocks.2.down").forward.total_error > 0.5
    assert module(result, "blocks.2.up").gradient_cosine == 0


def test_attention_logits_that_hide_each_other_and_the_cure():
    net = models.overflowing_logits(0, 3)
    result = compare(net, batches=batches(1))
    assert result.keep_fp32 == ["blocks.0.attention", "blocks.3.attention"]
    assert module(result, "blocks.0.attention").forward.overflow > 0.5
    assert json.loads(json.dumps(result.as_json(), allow_nan=False))["curves"][0]["subject"] == ["nan"]
    assert compare(keep_fp32(net, result.keep_fp32), batches=batches(1)).verdict == "not-precision"


def test_a_tiny_epsilon():
    result = compare(models.tiny_epsilon(1), batches=batches(1))
    assert (result.cure, result.keep_fp32) == ("keep_fp32", ["blocks.1.norm"])


def test_underflowing_gradients_want_a_loss_scale():
    result = compare(models.healthy(), loss=lambda *call: cross_entropy(*call) * 1e-5, loss_scale=1)
    assert (result.cure, result.keep_fp32) == ("loss_scale", [])
    assert module(result, "blocks.0.attention.query").backward.flushed > 0.9
    assert result.loss_scales[0] > 1


def small(*layers):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(30, 16), *layers, nn.Linear(16, 3))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_the_range_of_loss_scales_ends_where_gradients_overflow():
    highest = compare(small()).loss_scales[1]
    assert compare(small(), loss_scale=highest).verdict == "not-precision"
    beyond = compare(small(), loss_scale=2 * highest)
    assert (beyond.cure, "not finite" in beyond.summary) == ("loss_scale", True)
    assert module(compare(small(), loss_scale=2**22), "2").backward.overflow > 0.5


def test_a_scalers_first_skipped_steps_do_not_part_the_curves():
    def large(*call):
        return cross_entropy(*call) * 1000

    result = compare(small(), loss=large, batches=batches(8), optimizer=partial(torch.optim.Adam, lr=0.1))
    assert result.loss_scale < 2**10
    assert result.loss_gap < 0.005
    settled = f"settled at 2**{math.log2(result.loss_scale):.0f}."
    assert scale_sentence(result).endswith(
        f"started at 2**16, which overflowed, and its first pass {settled}"
    )
    assert scale_sentence(compare(small(), loss_scale=8)).endswith("the run started at 2**3.")


def test_chaos_is_not_blamed_on_precision():
    net = small(
        *(layer for _ in range(3) for layer in (Apply(lambda x: torch.sin(8 * x)), nn.Linear(16, 16)))
    )
    result = compare(net, batches=batches(14), optimizer=partial(torch.optim.Adam, lr=0.1))
    assert result.loss_gap > 0.03
    assert result.verdict == "not-precision"
    assert "several seeds" in result.summary


def test_gradients_that_vanish_are_noticed_where_a_last_bit_turns_them_round():
    net = small(*(layer for _ in range(20) for layer in (nn.Linear(16, 16), nn.BatchNorm1d(16), nn.ReLU())))
    assert compare(net, batches=batches(1), loss_scale=2**-30).cure == "loss_scale"


def test_a_nan_that_float32_shares_is_not_blamed_on_precision():
    result = compare(small(Apply(torch.log)))
    assert (result.verdict, result.keep_fp32) == ("not-precision", [])
    assert "float32 either" in result.summary


def test_bfloat16_is_preferred_to_keeping_everything():
    net = small(*(nn.Linear(16, 16) for _ in range(3)))
    models.magnify(net[1], 1e6)
    models.magnify(net[-1], 1e-5)
    assert compare(net, gpu="a100").cure == "bf16"


def test_a_fault_in_the_loss_is_cured_at_the_last_layer():
    def squares(model, batch):
        scores = model(batch[0]) * 2000
        return (scores * scores).mean() / 1e6

    assert compare(small(nn.Tanh()), loss=squares).keep_fp32 == ["3"]


def test_a_crash_in_float16_alone_is_a_symptom():
    result = compare(small(Apply(lambda x: x.masked_fill(x > 1, -1e9).sigmoid())))
    assert result.keep_fp32 == ["2"]
    assert "overflow" in result.summary


def test_noise_and_explicit_casts_are_the_same_experiment():
    result = compare(small(Apply(lambda x: (x + torch.randn_like(x) * random.random()).half())))
    assert result.loss_gap < 0.001
    assert 0 < module(result, "2").forward.own_error < 0.001


def test_a_model_cast_to_half():
    net = small(models.HandNorm())
    models.magnify(net[1], 2000)
    half = [(x.half(), y) for x, y in batches(2)]
    assert compare(net.half(), batches=half, precision="fp32").keep_fp32 == ["2"]


def in_bfloat16(net, optimizer):
    data = [(x.bfloat16(), y) for x, y in batches(1)] * 16
    return compare(
        net.bfloat16(),
        loss=lambda model, batch: nn.functional.cross_entropy(model(batch[0]).float(), batch[1]),
        batches=data,
        gpu="a100",
        precision="fp32",
        optimizer=optimizer,
    )


def test_updates_that_are_rounded_away_want_master_weights():
    result = in_bfloat16(small(), partial(torch.optim.AdamW, lr=1e-4))
    assert (result.verdict, result.cure, result.keep_fp32) == ("precision", "master_weights", [])
    assert "updates are rounded away" in result.summary
    assert result.weight_travel < 0.5


def test_updates_that_are_large_enough_are_not_lost():
    result = in_bfloat16(small(), partial(torch.optim.AdamW, lr=3e-3))
    assert (result.verdict, result.weight_travel) == ("not-precision", pytest.approx(1, abs=0.1))


def test_a_gap_above_chance_and_under_the_floor_is_pointed_out():
    result = compare(
        small(Apply(lambda x: (x + 200) - 200)), loss=lambda net, batch: net(batch[0]).square().mean()
    )
    assert (result.verdict, result.cure) == ("not-precision", None)
    assert "times chance, but under the 3%" in result.summary


def test_checkpointing_batch_norm_and_in_place_layers():
    def checkpointed(model, batch):
        scores = torch.utils.checkpoint.checkpoint(model, batch[0], use_reentrant=False)
        return nn.functional.cross_entropy(scores, batch[1])

    net = small(nn.BatchNorm1d(16), nn.ReLU(inplace=True))
    result = compare(net, loss=checkpointed, batches=batches(4), optimizer=partial(torch.optim.SGD, lr=0.1))
    assert (result.verdict, result.notes) == ("not-precision", [])
    assert all(module(result, name).backward.own_error < 0.002 for name in "1234")


def test_another_gpu_differs_by_its_tf32_convolutions():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv1d(5, 8, 3), nn.Flatten(), nn.Linear(32, 3))
    result = compare(net, against="A4000", precision="fp32")
    assert (result.verdict, result.format) == ("not-precision", "tf32")
    assert module(result, "0").forward.own_error == 0
    assert 1e-5 < module(result, "0").forward.reference_own_error < 1e-3
    assert module(result, "2").forward.reference_own_error == 0


def test_tf32_that_drowns_a_small_signal_is_turned_off():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv1d(5, 8, 1), nn.BatchNorm1d(8), nn.Flatten(), nn.Linear(48, 3))
    offset = [(x + 4000, y) for x, y in batches(1)]
    assert compare(net, batches=offset, gpu="a4000", against="v100", precision="fp32").cure == "no_tf32"
    swapped = compare(net, batches=offset, gpu="v100", against="a4000", precision="fp32")
    assert (swapped.verdict, swapped.cure, swapped.less_exact) == ("precision", "no_tf32", "a4000")


def both_ways(net, gpus, **options):
    one, other = (compare(net, gpu=gpu, against=against, **options) for gpu, against in (gpus, gpus[::-1]))
    assert (one.summary, one.advice, one.code) == (other.summary, other.advice, other.code)
    assert repr(one.curves[0].subject) == repr(other.curves[0].reference)
    return one


def test_the_noise_of_a_faulty_gpu_is_not_chance():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv1d(5, 8, 1, bias=False), Apply(lambda x: x - x.mean(0)), nn.Flatten())
    offset = [(x + 20000, y) for x, y in batches(1)]
    result = both_ways(net, ("v100", "a4000"), batches=offset, precision="fp32")
    assert (result.cure, result.baseline) == ("no_tf32", "v100")
    assert "The a4000 is the less exact" in result.summary


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x * 2000 / ((x * 2000) * (x * 2000)).mean(-1, keepdim=True).sqrt(),
        lambda x: (x * 1e6).float() / 1e6,
        lambda x: x.masked_fill(x > 1, -1e9).sigmoid(),
    ],
    ids=["silent", "infinite", "crash"],
)
def test_the_older_gpu_may_be_the_one_at_fault(fault):
    def loss(model, batch):
        is_old = torch.cuda.get_device_capability() < (8, 0)
        with torch.autocast("cuda", torch.float16 if is_old else torch.bfloat16):
            return cross_entropy(model, batch)

    result = both_ways(small(Apply(fault)), ("a100", "v100"), loss=loss, batches=batches(1))
    assert (result.verdict, result.less_exact, result.keep_fp32) == ("precision", "v100", ["2"])


def test_what_cannot_repeat_itself_is_not_compared():
    result = compare(small(Apply(lambda x: x * random.SystemRandom().random())))
    assert (result.verdict, result.modules) == ("incomparable", [])
    assert "does not repeat itself" in result.summary


def test_a_module_that_cannot_be_called_twice_loses_only_its_own_error():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = []

        def forward(self, x):
            self.calls.append(None)
            return x * math.sqrt(len(self.calls))

    result = compare(small(Counting()))
    assert result.verdict == "not-precision"
    assert "calling a module twice" in result.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gpu": "k80"}, "unknown GPU"),
        ({"against": "fp64"}, "choose fp32 or one of"),
        ({"precision": "half"}, "precision must be"),
        ({"loss_scale": 0}, "positive"),
        ({"steps": 0}, "at least 1"),
        ({"batches": []}, "empty"),
        ({"batches": torch.ones(3, 4)}, r"pass \[batch\]"),
        ({"loss": nn.MSELoss()}, r"function loss\(model, batch\)"),
        ({"loss": lambda model, batch: model(batch[0])}, "one number"),
        ({"optimizer": torch.optim.SGD(small().parameters())}, "its own optimizer"),
    ],
)
def test_a_wrong_call_names_its_cause(change, message):
    with pytest.raises(UsageError, match=message):
        compare(small(), **change)
