"""Self-contained HTML pages: no script, no request, and every value escaped."""

import math
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

import ammeter


def number(value: float | None) -> str:
    """Three significant digits, or a dash for a figure that could not be measured."""
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e6 else f"{value:.3g}"


def percent(share: float | None) -> str:
    """Never rounds something to nothing."""
    if share is None or math.isnan(share):
        return "-"
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ammeter.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, percent=percent)
    return environment


def render_page(template: str, **values: Any) -> str:
    """Fill one of `templates/`, which extend `base.html`."""
    page = _environment().get_template(template).render(version=ammeter.__version__, **values)
    return page.encode(errors="backslashreplace").decode()  # a file name may hold bytes that are not UTF-8
