import re
import subprocess
import sys
from pathlib import Path

import pytest

import ammeter

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_readme_shows_the_demos_real_report():
    command = [sys.executable, "-m", "ammeter", "check", "--time-limit", "300", "examples/faulty/train.py"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=400)
    (shown,) = blocks(PAGES[0], "text")
    assert run.returncode == 1
    assert " ".join(shown.split()) in " ".join(run.stdout.split())


def test_the_watch_example_runs():
    (example,) = blocks(ROOT / "docs" / "watch.md", "python")
    exec(example, {})


def test_every_public_name_loads_and_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    for name in ammeter.__all__:
        assert getattr(ammeter, name) is not None
        assert name in manual
