"""Finds, in the user's source, the lines that would begin an evaluation."""

import ast
import builtins
import gc
import linecache
import sys
import typing
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import torch

from ammeter.base.sites import UserCode

_WITHOUT_GRADIENTS = {"no_grad", "inference_mode"}


class Sign(NamedTuple):
    lines: range
    is_switch: bool  # a call of `eval()`, as against a region without gradients
    owner: str | None  # the class that it is in


@cache
def signs_in(file: str) -> list[Sign]:
    with suppress(SyntaxError, ValueError):
        tree = ast.parse("".join(linecache.getlines(file)))
        return sorted(_signs(tree, None, None), key=lambda sign: sign.lines.start)
    return []


def switches_within_reach(user: UserCode) -> Iterator[tuple[str, range]]:
    """The `eval()` calls in all of the user's imported code, but for classes that have no instance."""
    alive = {base.__name__ for kind in set(map(type, gc.get_objects())) for base in type.mro(kind)}
    files = (
        vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys)
    )
    for file in {user.path(file) for file in files if isinstance(file, str) and file.endswith(".py")} - {""}:
        for sign in signs_in(file):
            if sign.is_switch and (sign.owner is None or sign.owner in alive):
                yield file, sign.lines


def _signs(node: ast.AST, owner: str | None, function: ast.FunctionDef | None) -> Iterator[Sign]:
    if (
        isinstance(node, ast.Call)
        and getattr(node.func, "attr", "") == "eval"
        and not (node.args or node.keywords)
    ):
        if not (function and _is_left_behind(node, function)):
            yield Sign(range(node.lineno, (node.end_lineno or node.lineno) + 1), True, owner)
    elif isinstance(node, ast.With) and _names(*node.items) & _WITHOUT_GRADIENTS:
        if any(_may_run_a_model(each) for statement in node.body for each in ast.walk(statement)):
            yield Sign(range(node.lineno, node.body[0].lineno + 1), False, owner)
    elif isinstance(node, ast.FunctionDef):
        if node.name == "__init__":  # it initialises or freezes
            return
        function = node
        if _names(*node.decorator_list) & _WITHOUT_GRADIENTS:
            yield Sign(range(node.decorator_list[0].lineno, node.lineno + 1), False, owner)
    elif isinstance(node, ast.ClassDef):
        owner = node.name
    for child in ast.iter_child_nodes(node):
        yield from _signs(child, owner, function)


def _names(*nodes: ast.AST) -> set[str]:
    return {getattr(each, "attr", getattr(each, "id", "")) for node in nodes for each in ast.walk(node)}


def _may_run_a_model(node: ast.AST) -> bool:
    """Any call but of Python's and torch's own functions, and of methods such as a tensor's."""
    if not isinstance(node, ast.Call):
        return False
    if not isinstance(node.func, ast.Attribute):
        return getattr(node.func, "id", "") not in (*vars(builtins), *typing.__all__)
    name, is_torch = node.func.attr, ast.unparse(node.func).startswith(("torch.", "F.", "nn.", "dist."))
    is_known = any(hasattr(kind, name) for kind in (torch.Tensor, torch.nn.Module, dict, list))
    return name in ("forward", "__call__") or not (is_torch or is_known)


def _is_left_behind(call: ast.Call, function: ast.FunctionDef) -> bool:
    """A function's own model is put in eval mode as the function winds up, and never named again."""
    name = getattr(getattr(call.func, "value", None), "id", None)
    if not any(isinstance(statement, ast.Expr) and statement.value is call for statement in function.body):
        return False
    uses = [each for each in ast.walk(function) if isinstance(each, ast.Name) and each.id == name]
    closures = [each for each in ast.walk(function) if isinstance(each, ast.FunctionDef | ast.Lambda)][1:]
    return (
        any(isinstance(use.ctx, ast.Store) for use in uses)
        and all(use.lineno <= call.lineno for use in uses)
        and name not in _names(*closures)
    )
