import copy
import pickle

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import ammeter
from ammeter.base.errors import UsageError
from tests.train.models import batch, mlp

pytestmark = pytest.mark.cuda_build


def output_types(model, x):
    types = []
    for layer in model:
        x = layer(x)
        types.append(x.dtype)
    return types


def test_a_kept_module_gives_float32_bits_and_the_rest_stays_half(cuda):
    model = ammeter.keep_fp32(mlp().cuda(), "0")
    x = batch(3, device="cuda")[0].half()
    with torch.autocast("cuda"):
        assert output_types(model, x) == [torch.float32, torch.float32, torch.float16]
        inside = model[0](input=x)
    assert torch.equal(inside, mlp().cuda()[0](x.float()))


def test_the_setting_survives_copies_and_changes_no_key():
    model = ammeter.keep_fp32(ammeter.keep_fp32(mlp(), ["2"]), ["2"])
    assert model.state_dict().keys() == mlp().state_dict().keys()
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        nn.init.zeros_(other[2].weight)
        with torch.autocast("cpu"):
            assert output_types(other, torch.ones(1, 4)) == [torch.bfloat16, torch.bfloat16, torch.float32]
            assert other(torch.ones(1, 4)) == other[2].bias


def test_a_container_stands_for_its_children_and_nesting_is_undone_in_order():
    blocks = nn.ModuleDict({"all": nn.ModuleList([mlp(), mlp()])})
    ammeter.keep_fp32(blocks, ["all", "all.0.0"])
    with torch.autocast("cpu"):
        assert [block(torch.ones(1, 4)).dtype for block in blocks["all"]] == [torch.float32] * 2
        assert torch.is_autocast_enabled("cpu")


def test_an_error_inside_leaves_autocast_on():
    model = ammeter.keep_fp32(mlp(), "")
    with torch.autocast("cpu"):
        with pytest.raises(RuntimeError):
            model(torch.ones(1, 5))
        assert torch.is_autocast_enabled("cpu")


def test_in_a_model_cast_to_half_the_module_gets_float32_weights_back():
    model = ammeter.keep_fp32(mlp().half(), "0")
    assert (model[0].weight.dtype, model[2].weight.dtype) == (torch.float32, torch.float16)
    assert model(torch.ones(1, 4).half()).dtype == torch.float16


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_repeats_the_same_arithmetic(reentrant):
    gradients = []
    for run in (lambda m, x: m(x), lambda m, x: checkpoint(m, x, use_reentrant=reentrant)):
        model = ammeter.keep_fp32(mlp(), "2")
        with torch.autocast("cpu"):
            output = run(model, batch(3)[0].requires_grad_())
        output.sum().backward()
        gradients.append(model[0].weight.grad)
    assert torch.equal(*gradients)


def test_it_holds_under_torch_compile():
    compiled = torch.compile(ammeter.keep_fp32(mlp(), "0"), backend="eager")
    x = batch(3)[0]
    with torch.autocast("cpu"):
        assert torch.equal(compiled(x), ammeter.keep_fp32(mlp(), "0")(x))
        assert not torch.equal(compiled(x), mlp()(x))


def test_an_unknown_name_changes_nothing_and_suggests_the_near_one():
    model = nn.ModuleDict({"decoder": nn.ModuleDict({"norm": nn.Linear(1, 1)})})
    with pytest.raises(UsageError, match=r"did you mean 'decoder\.norm'"):
        ammeter.keep_fp32(model, ["decoder", "module.decoder.norm"])
    with torch.autocast("cpu"):
        assert model.decoder.norm(torch.ones(1)).dtype == torch.bfloat16
    with pytest.raises(UsageError, match="use keep_fp32"):
        ammeter.in_fp32(model)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_an_fft_loss_of_any_size_keeps_its_gradient(cuda, dtype):
    def spectrum(fields):
        return torch.fft.rfftn(fields["u"]).abs().mean()

    layer = nn.Conv3d(1, 1, 1).cuda()
    with torch.autocast("cuda", dtype=dtype):
        field = layer(torch.randn(1, 1, 6, 10, 7, device="cuda"))
        if dtype is torch.float16:
            with pytest.raises(RuntimeError, match="powers of two"):
                spectrum({"u": field})
        loss = ammeter.in_fp32(spectrum)({"u": field})
    loss.backward()
    assert loss.dtype == torch.float32 and layer.weight.grad.abs().sum() > 0


def test_float64_and_integers_are_left_alone():
    values = [torch.ones(1).double(), torch.ones(1).long(), "text"]
    assert ammeter.in_fp32(lambda given: given)(values) is values


def test_modules_that_share_a_half_weight_are_kept_together():
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5))
    model[1].weight = model[0].weight
    model.half()
    with pytest.raises(ValueError, match="'0' shares a 16-bit weight with '1'"):
        ammeter.keep_fp32(model, ["0"])
    assert ammeter.keep_fp32(model, ["0", "1"])(torch.tensor([1])).dtype == torch.float32
