"""How the kernel's functions are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"nogil": True, "error_model": "numpy"}


def helper(function: Function) -> Function:
    """A function that only compiled code calls."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function))


def entry_point(signature: Any) -> Callable[[Function], Function]:
    """Compile for one signature, and keep the machine code on disk for later processes."""

    def compile_once(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(signature, cache=True, **_OPTIONS)(function))
        except (RuntimeError, OSError):  # no folder can hold the cache
            return cast(Function, numba.njit(signature, **_OPTIONS)(function))

    return compile_once
