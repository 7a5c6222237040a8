import re
from pathlib import Path


def test_the_pages_example_runs():
    page = (Path(__file__).parents[2] / "docs" / "virtual-gpu.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
