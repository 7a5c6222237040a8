import re
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from ammeter.compat.apex import supply
from ammeter.hardware.gpus import find_gpu
from ammeter.virtual.device import virtual_gpu


@pytest.mark.parametrize("gpu", [None, "v100"])
@pytest.mark.parametrize("page", ["library.md", "checkpoints.md", "apex.md"])
def test_a_pages_examples_run_in_order(page, gpu, tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    with virtual_gpu(find_gpu(gpu)) if gpu else nullcontext(), supply():
        exec("\n".join(examples), {"__name__": "__main__"})
