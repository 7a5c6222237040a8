import pytest
import torch

from tests.virtual.conftest import cuda, precision_flags, virtual

__all__ = ["cuda", "precision_flags", "virtual"]


@pytest.fixture
def waits(cuda):
    """Lists each call that makes the host wait for everything that is queued on the GPU."""
    calls = []

    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            name = getattr(func, "__name__", "")
            if name in ("item", "tolist", "cpu", "__bool__", "__float__", "__int__") and args[0].is_cuda:
                calls.append(name)
            return func(*args, **(kwargs or {}))

    with Spy():
        yield calls
