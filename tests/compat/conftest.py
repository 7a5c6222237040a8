import pytest

from ammeter.compat.apex import supply
from tests.virtual.conftest import cuda, virtual

__all__ = ["cuda", "virtual"]


@pytest.fixture
def apex(cuda):
    """What `import apex` gives a script on a GPU."""
    with supply():
        import apex

        yield apex


@pytest.fixture
def amp(apex):
    return apex.amp
