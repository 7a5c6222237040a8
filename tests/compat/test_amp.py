import copy
import math
import types
import warnings

import pytest
import torch
from torch import nn

from tests.train.models import batch, flat, loss_of, mlp, sgd, weights

pytestmark = pytest.mark.cuda_build

LEVELS = ["O0", "O1", "O2", "O3"]
HALF, FULL = torch.float16, torch.float32


def normed():
    return mlp(middle=lambda: nn.Sequential(nn.BatchNorm1d(8), nn.Tanh())).cuda()


def prepared(amp, level, model=None, lr=1.0, **options):
    model = model or mlp().cuda()
    return amp.initialize(model, sgd(model, lr), opt_level=level, verbosity=0, **options)


def backward(amp, model, optimizer, factor=1.0, seed=0, **options):
    loss = loss_of(model, *batch(16, seed, "cuda")) * factor
    with amp.scale_loss(loss, optimizer, **options) as scaled:
        scaled.backward()
    return loss.item()


def true_gradient(*seeds):
    model = mlp()
    for seed in seeds:
        loss_of(model, *batch(16, seed)).backward()
    return flat(p.grad for p in model.parameters())


def scales(amp):
    return [state["loss_scale"] for state in amp.state_dict().values()]


@pytest.mark.parametrize(
    ("level", "linear", "norm", "output", "updated", "scale"),
    [
        ("O0", FULL, FULL, FULL, FULL, 1),
        ("O1", FULL, FULL, HALF, FULL, 65536),
        ("O2", HALF, FULL, FULL, FULL, 65536),
        ("O3", HALF, HALF, FULL, HALF, 1),
    ],
)
def test_each_level_has_apexs_types_and_scale(amp, level, linear, norm, output, updated, scale):
    model, optimizer = prepared(amp, level, normed())
    assert (model[0].weight.dtype, model[1][0].weight.dtype) == (linear, norm)
    assert (
        model(batch(4, device="cuda")[0]).dtype == model.forward(batch(4, device="cuda")[0]).dtype == output
    )
    assert {p.dtype for p in amp.master_params(optimizer)} == {updated}
    assert {t.dtype for t in model.state_dict().values()} == {FULL, torch.int64}
    assert amp.state_dict() == {"loss_scaler0": {"loss_scale": scale, "unskipped": 0}}


@pytest.mark.parametrize(("level", "tolerance"), [("O0", 0), ("O1", 0.01), ("O2", 0.01), ("O3", 0.05)])
def test_training_tracks_float32(amp, level, tolerance):
    model, expected = normed(), []
    optimizer = sgd(model, 0.1)
    for seed in range(40):
        optimizer.zero_grad()
        loss = loss_of(model, *batch(16, seed, "cuda"))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        expected.append(loss.item())
    model, optimizer = prepared(amp, level, normed(), lr=0.1, max_loss_scale=4096)
    losses = []
    for seed in range(40):
        model.zero_grad()  # which does not reach master weights
        losses.append(backward(amp, model, optimizer, seed=seed))
        nn.utils.clip_grad_norm_(amp.master_params(optimizer), 1.0)
        optimizer.step()
    assert losses == pytest.approx(expected, rel=tolerance, abs=0)
    assert sum(losses[-10:]) < 0.8 * sum(losses[:10])


@pytest.mark.parametrize("fused", [False, True])
def test_adam_trains_at_o3_although_its_epsilon_is_zero_in_float16(amp, fused):
    model = mlp().cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02, fused=fused)
    amp.initialize(model, optimizer, opt_level="O3")
    losses = []
    for index in range(30):
        optimizer.zero_grad()
        losses.append(backward(amp, model, optimizer, factor=0.01))
        optimizer.step()
        if index == 0:
            assert optimizer.state[model[0].weight]["exp_avg_sq"].dtype == FULL
    assert losses[-1] < losses[0] / 2
    assert all(a is b for a, b in zip(amp.master_params(optimizer), model.parameters(), strict=True))


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("delay", [False, True])
def test_gradients_are_true_after_scale_loss_and_add_up(amp, level, delay):
    model, optimizer = prepared(amp, level, loss_scale="128.0")
    backward(amp, model, optimizer, seed=0, delay_unscale=delay)
    backward(amp, model, optimizer, seed=1)
    gradient = flat(p.grad for p in amp.master_params(optimizer)).float()
    torch.testing.assert_close(gradient, true_gradient(0, 1), rtol=0, atol=3e-3)


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_an_overflow_skips_one_step_and_lowers_only_its_own_losss_scale(amp, level, capsys):
    model = mlp().cuda()
    model, optimizer = amp.initialize(model, sgd(model), opt_level=level, num_losses=2, max_loss_scale=256)
    before = weights(model)
    backward(amp, model, optimizer, math.inf, loss_id=0)
    backward(amp, model, optimizer, loss_id=1)
    optimizer.step()
    assert torch.equal(weights(model), before) and scales(amp) == [128, 256]
    assert "Gradient overflow" in capsys.readouterr().out
    optimizer.zero_grad()
    backward(amp, model, optimizer, seed=0, loss_id=0)
    backward(amp, model, optimizer, seed=1, loss_id=1)
    optimizer.step()
    torch.testing.assert_close((before - weights(model)).float(), true_gradient(0, 1), rtol=0, atol=3e-3)


def test_the_scale_doubles_after_2000_clean_steps_and_stays_within_its_limits(amp):
    model, optimizer = prepared(amp, "O1", min_loss_scale=2.0**23)
    for start, factor, end in [(2**23, 0, 2**24), (2**24, 0, 2**24), (2**23, math.inf, 2**23)]:
        amp.load_state_dict({"loss_scaler0": {"loss_scale": start, "unskipped": 1999}})
        optimizer.zero_grad()
        backward(amp, model, optimizer, factor)
        assert amp.state_dict() == {"loss_scaler0": {"loss_scale": end, "unskipped": 0}}
    with pytest.raises(RuntimeError, match="'scale'"):
        amp.load_state_dict({"scale": 1})
    with pytest.warns(UserWarning, match="0 loss scales for 1"):
        amp.load_state_dict({})


def test_lists_come_back_as_lists_and_one_loss_may_feed_two_optimizers(amp):
    whole = mlp().cuda()
    parts, optimizers = [whole[0], whole[2]], [sgd(whole[0]), sgd(whole[2])]
    assert amp.initialize(parts, optimizers, opt_level="O2", loss_scale=64) == (parts, optimizers)
    backward(amp, whole, optimizers)
    gradient = flat(p.grad for optimizer in optimizers for p in amp.master_params(optimizer))
    torch.testing.assert_close(gradient, true_gradient(0), rtol=0, atol=3e-3)


def test_overrides_and_a_model_alone(amp):
    model = amp.initialize(normed(), opt_level="O3", keep_batchnorm_fp32="True", cast_model_outputs=HALF)
    assert model[1][0].weight.dtype == FULL and model(batch(4, device="cuda")[0]).dtype == HALF
    _, optimizer = prepared(amp, "O2", master_weights=False, cast_model_type=torch.bfloat16)
    assert next(amp.master_params(optimizer)).dtype == torch.bfloat16
    model, _ = prepared(amp, "O1", patch_torch_functions=False)
    assert model(batch(4, device="cuda")[0]).dtype == FULL


def test_disabled_amp_changes_nothing(amp):
    model, optimizer = prepared(amp, "O2", enabled=False)
    backward(amp, model, optimizer)
    torch.testing.assert_close(flat(p.grad for p in model.parameters()), true_gradient(0))
    assert amp.state_dict() == {}


def test_an_o2_model_can_be_copied_and_loaded_after_initialize(amp):
    model, optimizer = prepared(amp, "O2", lr=0.0, loss_scale=8)
    twin = copy.deepcopy(model)
    model.load_state_dict(mlp(seed=1).state_dict())
    backward(amp, model, optimizer)
    optimizer.step()
    assert torch.equal(weights(model), weights(mlp(seed=1).half()))
    x = batch(4, device="cuda")[0]
    assert torch.equal(twin(x), mlp().cuda().half()(x.half()).float())


@pytest.mark.parametrize("scheduler_first", [False, True])
def test_a_scheduler_works_whenever_it_was_built(amp, scheduler_first):
    model = mlp().cuda()
    optimizer = sgd(model)
    if not scheduler_first:
        amp.initialize(model, optimizer, loss_scale=8)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    if scheduler_first:
        amp.initialize(model, optimizer, loss_scale=8)
    backward(amp, model, optimizer)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        optimizer.step()
        scheduler.step()
    assert optimizer.param_groups[0]["lr"] == 0.5


def test_function_casts_apply_only_at_o1_and_outside_disable_casts(amp):
    def types_of(*tensors):
        return [tensor.dtype for tensor in tensors]

    library = types.SimpleNamespace(half=types_of, float=types_of, promote=types_of)
    amp.register_half_function(library, "half")
    amp.register_float_function(library, "float")
    amp.register_promote_function(library, "promote")
    decorated = [amp.half_function(types_of), amp.float_function(types_of), amp.promote_function(types_of)]
    x = torch.ones(2, 2, device="cuda")

    def results():
        first, second = ([f(x, x.half(), x.long()) for f in fs] for fs in (decorated, vars(library).values()))
        assert first == second
        return [(x @ x).dtype, *first]

    untouched = [FULL, *[[FULL, HALF, torch.int64]] * 3]
    prepared(amp, "O2")
    assert results() == untouched
    prepared(amp, "O1")
    assert results() == [HALF, [HALF, HALF, torch.int64], *[[FULL, FULL, torch.int64]] * 2]
    assert library.promote(x.half(), x.half()) == [HALF, HALF]
    assert amp.float_function(torch.mm)(x.half(), x.half()).dtype == FULL
    with amp.disable_casts():
        assert results() == untouched
    with pytest.raises(ValueError, match="no function named 'absent'"):
        amp.register_half_function(library, "absent")


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_older_handle_casts_scales_and_skips(amp, wrapped):
    expected = true_gradient(0) / 64
    handle = amp.init()
    model = mlp().cuda()
    optimizer = handle.wrap_optimizer(sgd(model), num_loss=1) if wrapped else sgd(model)
    for factor in (math.inf, 1 / 64):
        optimizer.zero_grad()
        loss = loss_of(model, *batch(16, device="cuda")) * factor
        with optimizer.scale_loss(loss) if wrapped else handle.scale_loss(loss, optimizer) as scaled:
            scaled.backward()
        optimizer.step()
    assert scaled.item() == loss.item() * 32768
    torch.testing.assert_close(weights(mlp()) - weights(model), expected, rtol=0, atol=1e-4)
    assert handle.is_active() and model(batch(1, device="cuda")[0]).dtype == HALF
    assert not amp.init(enabled=False).is_active() and model(batch(1, device="cuda")[0]).dtype == FULL


@pytest.mark.parametrize(
    ("level", "options", "message"),
    [
        ("01", {}, "letter O"),
        ("O1", {"master_weights": True}, 'needs opt_level="O2"'),
        ("O1", {"cast_model_type": HALF}, 'needs opt_level="O2"'),
        ("O2", {"patch_torch_functions": True}, "belongs to"),
        ("O2", {"keep_batchnorm_fp32": "yes"}, "True, False or None"),
        ("O2", {"loss_scale": "big"}, "dynamic"),
        ("O2", {"loss_scale": 0}, "above 0"),
    ],
)
def test_impossible_settings_leave_the_model_alone(amp, level, options, message):
    model = mlp().cuda()
    with pytest.raises(RuntimeError, match=message):
        prepared(amp, level, model, **options)
    assert model[0].weight.dtype == FULL


def test_calls_in_the_wrong_order_are_named(amp):
    model = mlp().cuda()
    with pytest.raises(RuntimeError, match=r"call amp\.initialize before"):
        backward(amp, model, sgd(model))
    with pytest.raises(RuntimeError, match=r"DataParallel after amp\.initialize"):
        prepared(amp, "O2", nn.DataParallel(model))
    model, optimizer = prepared(amp, "O2", model)
    for message, action in {
        "num_losses=2": lambda: backward(amp, model, optimizer, loss_id=1),
        "has not seen": lambda: backward(amp, model, sgd(model)),
        "float32 model": lambda: prepared(amp, "O2", model),
        "only once": lambda: amp.initialize(mlp(), optimizer),
        "no closure": lambda: optimizer.step(lambda: 0),
    }.items():
        with pytest.raises(RuntimeError, match=message):
            action()


def test_adam_resumes_exactly_at_o3(amp):
    def start():
        torch.manual_seed(0)
        model = nn.Linear(8, 1).cuda()
        return amp.initialize(model, torch.optim.Adam(model.parameters()), opt_level="O3", verbosity=0)

    def step(model, optimizer):
        optimizer.zero_grad()
        with amp.scale_loss(model(torch.ones(1, 8).cuda()).sum() * 1e-4, optimizer) as loss:
            loss.backward()
        optimizer.step()
        return model.weight.tolist()

    unbroken = start()
    step(*unbroken)
    saved = copy.deepcopy([part.state_dict() for part in unbroken])
    expected = step(*unbroken)
    resumed = start()
    for part, state in zip(resumed, saved, strict=True):
        part.load_state_dict(state)
    assert step(*resumed) == expected
