"""Reads the user's source as Python does, whatever its encoding and line endings."""

import linecache


def source_lines(file: str | None) -> list[str]:
    """Empty if it cannot be read. Notebook cells are found too."""
    if not file:
        return []
    linecache.checkcache(file)
    return linecache.getlines(file)


def source_line(file: str | None, line: int | None) -> str:
    lines = source_lines(file)
    return lines[line - 1].strip() if line and 0 < line <= len(lines) else ""
