"""What all terminal output shares."""

import os
import re
import sys

from rich.console import Console

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDEST = 110


def printable(text: str) -> str:
    """Users' text with whatever would steer a terminal spelt out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")  # an accent must not break an ASCII terminal
    colors = None if os.environ.get("NO_COLOR") else "auto"
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False, color_system=colors)  # type: ignore[arg-type]
    made.width = max(20, min(made.width, _WIDEST))
    return made


def shown_path(path: str) -> str:
    """Relative to the working folder, if it lies inside."""
    folder = os.path.join(os.getcwd(), "")
    return path.removeprefix(folder) if os.path.isabs(path) else path
