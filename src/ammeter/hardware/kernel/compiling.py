"""How the kernel's functions are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])
_compile: Any = partial(numba.njit, nogil=True, error_model="numpy")


def helper(function: Function) -> Function:
    """A function that only compiled code calls."""
    return cast(Function, _compile(no_cpython_wrapper=True, no_cfunc_wrapper=True)(function))


def compiled_from_llvm(generator: Callable[..., Any]) -> Any:
    """A helper whose instructions `generator` writes. Its callers leave out the typing context."""
    return intrinsic(generator)


def entry_point(signature: Any) -> Callable[[Function], Function]:
    """Compile for one signature, and keep the machine code on disk for later processes."""

    def compile_once(function: Function) -> Function:
        try:
            return cast(Function, _compile(signature, cache=True)(function))
        except (RuntimeError, OSError):  # no folder can hold the cache
            return cast(Function, _compile(signature)(function))

    return compile_once
