"""What the script does under the `if` that holds a score against its record."""

from __future__ import annotations

import ast
import dis
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from ammeter.base.sites import Site, UserCode


@cache
def guarded_by(site: Site) -> frozenset[Site]:
    """The lines that run only if the condition on this one holds. It may be given a name first."""
    with suppress(SyntaxError, ValueError):
        tree = ast.parse("".join(linecache.getlines(site.file)))
        functions = [n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef) and _spans(n, site)]
        nodes = list(ast.walk(functions[-1] if functions else tree))  # a name is its function's own
        names = {
            ast.unparse(node.targets[0])
            for node in nodes
            if isinstance(node, ast.Assign)
            and _spans(node.value, site)
            and isinstance(node.value, ast.Compare)
        }
        return frozenset(
            Site(site.file, line)
            for node in nodes
            if isinstance(node, ast.If) and (_spans(node.test, site) or ast.unparse(node.test) in names)
            for line in range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
        )
    return frozenset()


def _spans(node: ast.expr | ast.stmt, site: Site) -> bool:
    return node.lineno <= site.line <= (node.end_lineno or 0)


def bound_under(site: Site, user: UserCode) -> Iterator[tuple[Site, object]]:
    """Each assignment under the `if` that is running, with the value that its name has now."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    frame = next(frame for frame in frames if user.path(frame.f_code.co_filename))
    attributes = getattr(frame.f_locals.get("self"), "__dict__", {})
    scopes = {"STORE_ATTR": attributes, "STORE_GLOBAL": frame.f_globals}
    starts, line = dict(dis.findlinestarts(frame.f_code)), 0
    for step in dis.get_instructions(frame.f_code):
        line = starts.get(step.offset) or line
        if step.opname.startswith("STORE_") and Site(site.file, line) in guarded_by(site):
            yield Site(site.file, line), scopes.get(step.opname, frame.f_locals).get(step.argval)
