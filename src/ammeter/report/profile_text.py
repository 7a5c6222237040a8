"""A profile on a terminal: the ranked causes first, and only the top of each table."""

import textwrap

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from ammeter.profile.results import Breakdown, Finding, JobProfile, Profile
from ammeter.report import profile_wording as wording
from ammeter.report.terminal import printable

_ROWS = 6
_RANK_ROWS = 16
_BAR = 40


def print_profile(profile: Profile, console: Console) -> None:
    if isinstance(profile, JobProfile) and not profile.one_job:
        for trace in profile.traces:
            print_profile(trace, console)
            console.print()
    else:
        _print_body(profile, console)
    if notes := wording.notes(profile):
        console.print()
    for note in notes:
        _say(console, f"note: {note}", "dim")


def _print_body(profile: Profile, console: Console) -> None:
    _say(console, wording.heading(profile), "bold")
    for sentence in wording.summary(profile):
        _say(console, sentence)
    is_job = isinstance(profile, JobProfile)
    if not isinstance(profile, JobProfile) and profile.breakdown:
        _print_bars(profile.breakdown, console)
    for number, finding in enumerate(profile.findings, start=1):
        _print_finding(number, finding, console)
    if not profile.findings and (isinstance(profile, JobProfile) or profile.breakdown):
        console.print(f"\n{wording.NO_CAUSE}")
    for table in wording.tables(profile):
        _print_table(table, _RANK_ROWS if is_job else _ROWS, console)


def _say(console: Console, text: str, style: str = "", indent: int = 0) -> None:
    """Paths stay whole, so that a terminal can still open them."""
    margin = " " * indent
    lines = textwrap.wrap(
        printable(text),
        console.width,
        initial_indent=margin,
        subsequent_indent=margin,
        break_long_words=False,
        break_on_hyphens=False,
    )
    console.print(Text("\n".join(lines), style), soft_wrap=True)


def _print_bars(breakdown: Breakdown, console: Console) -> None:
    block = "#" if console.options.ascii_only else "█"
    width = min(_BAR, max(console.width - 28, 0))
    console.print()
    for name, share in wording.parts(breakdown):
        bar = f" {block * round(share * width)}".rstrip()
        console.print(Text.assemble(f"  {name:<19} {share:>4.0%}", (bar, "cyan")))


def _print_finding(number: int, finding: Finding, console: Console) -> None:
    console.print(
        Text.assemble((f"\n{number}. {finding.cause}", "bold yellow"), "  ", wording.verdict(finding))
    )
    _say(console, finding.message, indent=3)
    for place in finding.locations:
        _say(console, f"at {wording.location(place)}", "cyan", indent=3)
    _say(console, f"fix: {finding.fix}", "green", indent=3)


def _print_table(table: wording.Table, most: int, console: Console) -> None:
    shown = f" (the first {most} of {len(table.rows):,}; --json has all)" if len(table.rows) > most else ""
    console.print(Text.assemble("\n", (table.title, "bold"), shown))
    grid = Grid(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for index, column in enumerate(table.columns):
        grid.add_column(column, justify="left" if index < table.text_columns else "right", overflow="fold")
    for row in table.rows[:most]:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    console.print(grid)
