"""Names the library function that the user's line called, for what happens somewhere inside it."""

import contextlib
import os
import sys
from functools import cache
from types import CodeType, FrameType

import torch

from ammeter.base.sites import OWN_ROOT, UserCode

_OWN_LIBRARY = tuple(os.path.join(OWN_ROOT, part, "") for part in ("train", "compat"))
_RELAYS = (OWN_ROOT, contextlib.__file__, torch.overrides.__file__)
_MODES = ("__torch_function__", "__torch_dispatch__")
_DECORATORS = ("wrapper", "decorate_context", "decorate_autocast", "inner")


def library_call(user: UserCode) -> str | None:
    """None if the user's line calls a tensor's op itself."""
    name = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not user.path(frame.f_code.co_filename):
        # A mode only relays an op, so nothing beneath one is what the user called.
        name = None if frame.f_code.co_name in _MODES else _public_name(frame.f_code) or name
        frame = frame.f_back
    return name if frame else None


@cache
def _public_name(code: CodeType) -> str | None:
    if code.co_filename.startswith(_RELAYS) and not code.co_filename.startswith(_OWN_LIBRARY):
        return None
    name: str = getattr(code, "co_qualname", code.co_name)  # Python 3.10 does not record the class
    if code.co_name in _DECORATORS or "<" in name:
        return None
    if any(part.startswith("_") and not part.endswith("__") for part in name.split(".")):
        return None
    return f"{name}()"
