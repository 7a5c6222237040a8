import pytest
import torch

from tests.virtual.conftest import cuda, precision_flags, virtual

__all__ = ["cuda", "precision_flags", "virtual"]


@pytest.fixture
def waits(monkeypatch):
    """Lists each call that makes the host wait for everything that is queued on the GPU."""
    calls = []

    def spy(name):
        original = getattr(torch.Tensor, name)

        def method(tensor, *args, **kwargs):
            if tensor.is_cuda:
                calls.append(name)
            return original(tensor, *args, **kwargs)

        monkeypatch.setattr(torch.Tensor, name, method)

    for name in ("item", "tolist", "cpu", "__bool__", "__float__", "__int__"):
        spy(name)
    return calls
