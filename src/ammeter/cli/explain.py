"""`ammeter explain`."""

from typing import Annotated

import typer

from ammeter.cli.shared import complete_rule


def command(
    rule: Annotated[
        str | None, typer.Argument(metavar="[RULE]", autocompletion=complete_rule, help="A rule's name.")
    ] = None,
) -> None:
    """Explain a rule, or list them all."""
    from rich.markdown import Markdown
    from rich.table import Table

    from ammeter.launch.silencing import require_rules
    from ammeter.report.terminal import console
    from ammeter.rules.catalog import RULES

    out = console()
    for name in (names := require_rules([rule.lower()] if rule else [])):
        page = RULES[name].page()
        out.print(Markdown(page) if out.is_terminal else page, soft_wrap=not out.is_terminal)
    if not names:
        table = Table(box=None, pad_edge=False)
        for heading in ("rule", "severity", "fires when"):
            table.add_column(heading, overflow="fold", min_width=max(map(len, RULES)) * (heading == "rule"))
        for name, known in sorted(RULES.items()):
            table.add_row(name, known.severity, known.summary)
        out.print(table)
