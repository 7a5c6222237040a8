import pytest

from tests.rules import real_gpu


def pytest_runtest_setup(item):
    if real_gpu.IS_WANTED and any(word in item.nodeid for word in real_gpu.VIRTUAL_ONLY):
        pytest.skip("needs the virtual GPU")
