"""Sees checkpoints and other files being written."""

import copy
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import torch

from ammeter.base.sites import OWN_ROOT, arguments_of
from ammeter.observe.events import CheckpointSaved, FileWritten
from ammeter.observe.traced_numbers import is_traced, plain
from ammeter.observe.tracer import Tracer

_DEEPEST = 6


def _untraced(value: Any, depth: int = _DEEPEST) -> Any:
    """`value` itself, unless it holds traced numbers: `weights_only` loading would refuse their pickles."""
    if is_traced(value):
        return plain(value)
    if not depth or not (isinstance(value, dict) or type(value) in (list, tuple)):
        return value
    items = value.items() if isinstance(value, dict) else enumerate(value)
    changed = {key: new for key, old in items if (new := _untraced(old, depth - 1)) is not old}
    if not changed:
        return value
    if not isinstance(value, dict):
        return type(value)(changed.get(i, item) for i, item in enumerate(value))
    result = copy.copy(value)
    for key, item in changed.items():
        result[key] = item
    return result


def _has_optimizer_state(value: Any, depth: int = 3) -> bool:
    if isinstance(value, dict) and "param_groups" in value and "state" in value:
        return True
    items = value.values() if isinstance(value, dict) else value if type(value) in (list, tuple) else ()
    return depth > 0 and any(_has_optimizer_state(item, depth - 1) for item in items)


class SaveTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        tracer.wrap(torch, "save", self._save)

    def note_write(self, path: str | os.PathLike[str]) -> None:
        # A framework's own files (caches, locks, logs) are its own business.
        tracer, path = self._tracer, os.path.abspath(path)
        if tracer.active and (tracer.called_by_user() or tracer.look(self._named_by_user, path)):
            tracer.emit(FileWritten(tracer.site(), path))

    def _named_by_user(self, path: str) -> bool:
        """Whether the library call that the script is in was handed this path, perhaps without its suffix."""
        arguments: list[object] = []
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if self._tracer.user.path(frame.f_code.co_filename):
                break
            if not frame.f_code.co_filename.startswith(OWN_ROOT):
                arguments = arguments_of(frame)
        given = (value for value in arguments if isinstance(value, str | PurePath))
        return any(
            os.path.realpath(name) in (path, os.path.splitext(path)[0])
            for name in given
            if "\0" not in str(name)
        )

    def _save(self, original: Callable[..., None], /, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(f, str | os.PathLike):
            self.note_write(f)
        self._tracer.emit(CheckpointSaved(self._tracer.site(), _has_optimizer_state(obj)))
        original(_untraced(obj), f, *args, **kwargs)
