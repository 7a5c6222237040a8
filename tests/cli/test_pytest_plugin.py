import subprocess
import sys
from pathlib import Path

from tests.launch.running import write

TESTS = """
    import pytest, torch

    def train(zero):
        model = torch.nn.Linear(4, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(8):
            if zero:
                optimizer.zero_grad()
            model(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()

    def test_faulty(ammeter_watch):
        train(zero=False)

    def test_sound(ammeter_watch):
        train(zero=True)

    @pytest.mark.ammeter_ignore("zero-grad-misplaced")
    def test_meant(ammeter_watch):
        train(zero=False)

    def test_unwatched():
        train(zero=False)

    def test_broken(ammeter_watch):
        raise KeyError("its own failure")
    """


def test_the_fixture_fails_a_test_on_findings(tmp_path, monkeypatch):
    write(tmp_path, TESTS, "test_training.py")
    page = (Path(__file__).parents[2] / "docs/ci.md").read_text(encoding="utf-8")
    write(tmp_path, page.partition("```python")[2].partition("```")[0], "test_from_the_docs.py")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [sys.executable, "-m", "pytest", "-p", "ammeter.pytest_plugin", "--strict-markers", "-q"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300).stdout
    assert said.splitlines()[-1].startswith("2 failed, 4 passed"), said
    assert "FAILED test_training.py::test_faulty" in said
    assert "[zero-grad-misplaced]" in said and "KeyError: 'its own failure'" in said
