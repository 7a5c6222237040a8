import gc

import pytest
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.cuda_build
MIB = 2**20


@pytest.fixture
def grown(cuda):
    """The MiB of tensors now, and at their peak, over those at the start."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    start = torch.cuda.memory_allocated()
    figures = (torch.cuda.memory_allocated, torch.cuda.max_memory_allocated)
    return lambda: tuple((figure() - start) / MIB for figure in figures)


def mebibytes(count, **options):
    return torch.empty(count * MIB // 4, device="cuda", **options)


def test_the_cache_keeps_what_tensors_give_back(grown):
    before = torch.cuda.memory_reserved()
    mebibytes(31)
    assert (grown(), torch.cuda.memory_reserved() - before) == ((0, 32), 32 * MIB)
    assert torch.cuda.memory_stats()["reserved_bytes.large_pool.current"] >= 32 * MIB
    assert "GPU reserved memory" in torch.cuda.memory_summary()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before


def test_a_resized_storage_is_followed(grown):
    tensor = mebibytes(12)
    tensor.untyped_storage().resize_(0)
    assert grown() == (0, 12)
    tensor.untyped_storage().resize_(12 * MIB)
    result = torch.empty(0, device="cuda")
    torch.add(tensor, 1, out=result)
    assert grown() == (24, 24)


def test_each_stream_has_its_own_cache(grown):
    before = torch.cuda.memory_reserved()
    mebibytes(30)
    with torch.cuda.stream(torch.cuda.Stream()):
        mebibytes(30)
    assert torch.cuda.memory_reserved() - before == 60 * MIB


def test_dropout_keeps_a_byte_for_each_value(grown):
    output = F.dropout(mebibytes(4, requires_grad=True), 0.1)
    assert grown()[0] == 4 + 4 + 1 and output.requires_grad


def test_an_optimizer_has_a_temporary_for_every_weight_at_once(grown):
    weights = [mebibytes(1).zero_().requires_grad_() for _ in range(4)]
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    torch.optim.Adam(weights).step()
    assert grown()[1] == 5 * 4


def test_a_convolution_transposes_its_operands_unless_channels_are_last(virtual):
    """An H100's trace has this layer at 16 times the batch, with 138 MiB of workspace."""
    layer = torch.nn.Conv2d(3, 768, 16, 16, bias=False).to("cuda", torch.bfloat16)
    images, spare = torch.zeros(8, 3, 224, 224, device="cuda", dtype=torch.bfloat16), []
    for layout in (torch.contiguous_format, torch.channels_last):
        layer.to(memory_format=layout)
        images = images.contiguous(memory_format=layout)
        torch.cuda.reset_peak_memory_stats()
        output = layer(images)
        spare.append((torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / MIB)
        del output
    weight = 3  # padded from three channels to eight
    assert spare == [pytest.approx(weight + (138 - weight) / 16, abs=1), 0]


@pytest.mark.parametrize(("rows", "spare"), [(1000, 0), (1024, 6), (4096, 24)])
def test_a_long_sum_down_the_rows_takes_a_workspace(grown, rows, spare):
    x = torch.zeros(rows, 768, device="cuda")
    x.sum(1), x.sum(0)
    now, peak = grown()
    assert peak - now == pytest.approx(spare, abs=0.1)


@pytest.mark.filterwarnings("ignore")
def test_a_tensor_with_no_strides_can_be_summed(cuda):
    x = torch.eye(4, device="cuda")
    assert x[0, 0].sum(0).item() == 1
    assert x.to_sparse_csr().sum(0, keepdim=True).to_dense().tolist() == [[1] * 4]
    assert torch.nested.nested_tensor([x, x[:2]]).sum(-1, keepdim=True).unbind()[1].tolist() == [[1], [1]]
