"""Writes docs/rules.md and docs/rules/ from the rules' own files. Run it after changing a rule's text."""

from pathlib import Path

from ammeter.rules.catalog import RULES

DOCS = Path(__file__).parent.parent / "docs"
INTRODUCTION = """# Rules

A rule fires on what the run did, never on how the script spells it, and one cause gives one finding.
`ammeter explain RULE` prints a rule's page. [check.md](check.md) says how to silence one, and
[accuracy.md](accuracy.md) how well they do and what they cannot see.

An **error** means that the result is wrong or the run dies, a **warning** very likely a mistake. A **note**
is advice and never changes the exit code. A finding may be milder than its rule where the run leaves doubt.

| Rule | Severity | Fires when |
|---|---|---|
"""


def pages() -> dict[Path, str]:
    rows = [
        f"| [`{name}`](rules/{name}.md) | {rule.severity} | {rule.summary} |\n"
        for name, rule in RULES.items()
    ]
    each = {DOCS / "rules" / f"{name}.md": rule.page() for name, rule in RULES.items()}
    return {DOCS / "rules.md": INTRODUCTION + "".join(rows), **each}


if __name__ == "__main__":
    (DOCS / "rules").mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text)
