"""The single-process stories among the model-labelled cases beside the checkout, where those are present."""

from pathlib import Path

import pytest

from ammeter.rules.merging import merge
from tests.rules.harness import observe

tomllib = pytest.importorskip("tomllib")
CASES = Path(__file__).parents[3] / "shared" / "cases"
if not CASES.is_dir():
    pytest.skip("../shared/cases is absent", allow_module_level=True)
STORIES = [script for script in sorted(CASES.glob("story_*/*.py")) if "ddp" not in script.parent.name]


@pytest.mark.parametrize("script", STORIES, ids=lambda script: f"{script.parent.name}-{script.stem}")
def test_a_story_gives_exactly_its_findings(script, tmp_path, monkeypatch):
    case = tomllib.loads((script.parent / "case.toml").read_text())
    monkeypatch.chdir(tmp_path)
    verdict = merge([observe(script, case["gpu"])[0]])
    expected = {e["rule"]: e["lines"] for e in case["expect"]} if script.stem == "bug" else {}
    assert not verdict.failures
    assert sorted(finding.rule for finding in verdict.findings) == sorted(expected)
    assert all(finding.line in expected[finding.rule] for finding in verdict.findings)
