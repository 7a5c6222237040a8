"""A comparison as terminal text, and the wording that its HTML page shares."""

import math

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ammeter.compare.result import Comparison, Direction, ModuleReport
from ammeter.report.html import number, percent
from ammeter.report.terminal import printable

_ROWS = 6
_NARROW = 90
_STYLES = {"precision": "bold red", "not-precision": "bold green", "incomparable": "bold yellow"}


def heading(comparison: Comparison) -> str:
    return f"{comparison.gpu} against {comparison.against}"


def module_label(comparison: Comparison, module: ModuleReport) -> str:
    if not module.name:
        return module.model
    models = {each.model for each in comparison.modules if each.name}
    return module.name if len(models) == 1 else f"{module.model}.{module.name}"


def power_of_two(scale: float) -> str:
    return f"2**{math.log2(scale):.3g}"


def scale_range(scales: tuple[float, float] | None) -> str:
    if scales is None:
        return "-"
    return " to ".join(map(power_of_two, scales)) if scales[0] <= scales[1] else "none"


def scale_sentence(comparison: Comparison) -> str:
    if comparison.loss_scales is None or comparison.loss_scale is None:
        return ""
    initial = comparison.initial_loss_scale or comparison.loss_scale
    used = f"the run started at {power_of_two(initial)}"
    if initial != comparison.loss_scale:
        used += f", which overflowed, and its first pass settled at {power_of_two(comparison.loss_scale)}"
    if comparison.loss_scales[0] > comparison.loss_scales[1]:
        return f"No one loss scale suits every float16 module; {used}."
    return f"Loss scales from {scale_range(comparison.loss_scales)} suit every float16 module; {used}."


def own_error(side: Direction) -> str:
    """The other GPU's follows, where there is one."""
    ours = number(side.own_error)
    return ours if side.reference_own_error is None else f"{ours} / {number(side.reference_own_error)}"


def cosine(module: ModuleReport) -> str:
    return "-" if module.gradient_cosine is None else f"{module.gradient_cosine:.4f}"


def print_comparison(comparison: Comparison, console: Console) -> None:
    console.print(Text(heading(comparison), style="bold"))
    console.print()
    verdict = Text(printable(comparison.summary))
    verdict.highlight_regex(r"^[^.:,]*", _STYLES[comparison.verdict])
    console.print(verdict)
    for sentence in comparison.advice:
        console.print("\n" + printable(sentence))
    if comparison.code:
        lines = "".join(f"\n    {printable(line)}" for line in comparison.code)
        console.print(lines, style="cyan", soft_wrap=True)  # unbroken, so that it can be pasted
    worst = sorted((m for m in comparison.modules if m.own_error), key=lambda module: -module.own_error)
    if worst:
        both = f" ({comparison.gpu} / {comparison.against})" * (comparison.against != "fp32")
        console.print(
            f"\nThe modules that add the most error themselves{both}, of {len(comparison.modules)}:"
        )
        console.print(_table(comparison, worst[:_ROWS], narrow=console.width < _NARROW))
    if notes := [note for note in (scale_sentence(comparison), *comparison.notes) if note]:
        console.print("\n" + printable("\n".join(notes)), style="dim")


def _table(comparison: Comparison, modules: list[ModuleReport], narrow: bool) -> Table:
    table = Table(box=None, header_style="dim")
    table.add_column("module", overflow="fold")
    for title in (
        "forward",
        "backward",
        "overflow",
        "flushed",
        "cosine",
        *([] if narrow else ["loss scales"]),
    ):
        table.add_column(title, justify="right", overflow="fold")
    for module in modules:
        sides = (module.forward, module.backward)
        cells = [
            printable(f"{module_label(comparison, module)} ({module.type})"),
            *map(own_error, sides),
            percent(max(side.overflow or 0 for side in sides)),
            percent(max(side.flushed or 0 for side in sides)),
            cosine(module),
            scale_range(module.loss_scales),
        ]
        table.add_row(*map(Text, cells[: len(table.columns)]))
    return table
