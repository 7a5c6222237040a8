import pytest
import torch

from ammeter.hardware.gpus import find_gpu
from ammeter.virtual.device import virtual_gpu


@pytest.fixture
def virtual():
    """Two virtual A100s."""
    with virtual_gpu(find_gpu("a100"), count=2) as machine:
        torch.manual_seed(0)
        yield machine


@pytest.fixture(params=["virtual", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request):
    """A test with this fixture states what CUDA does: it runs on the virtual GPU, and on any real one."""
    if request.param == "virtual":
        request.getfixturevalue("virtual")
    torch.manual_seed(0)


@pytest.fixture
def precision_flags():
    """Puts torch's TF32 flags back, the older kind first, so that the two kinds agree again."""
    backends = torch.backends
    owners = [backends, backends.cuda.matmul, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn]
    owners += [backends.mkldnn.matmul]
    before = [owner.fp32_precision for owner in owners]
    yield
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = True
    for owner, value in zip(owners, before, strict=True):
        owner.fp32_precision = value
