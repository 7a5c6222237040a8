import os

import pytest

# Tests run side by side, and their models are too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a real CUDA GPU")
