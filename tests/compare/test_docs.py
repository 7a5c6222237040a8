import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["compare.md", "tensor-cores.md"])
def test_the_example_runs_and_its_assertions_hold(page):
    if page == "tensor-cores.md":
        pytest.importorskip("numba")
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert "assert " in example
    exec(example, {})
