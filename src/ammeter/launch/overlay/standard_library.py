"""Puts the overlay under `open` and `os`, and so under `shutil`, `pathlib` and all that is built on them."""

import builtins
import functools
import glob
import io
import os
import pathlib
import sys
import tempfile
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any

from ammeter.base.patching import Patches
from ammeter.base.sites import UserCode
from ammeter.launch.overlay.files import Files

_READING = ("stat", "statvfs", "getxattr")
_CHANGING = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr", "chflags")
_OWN = ("open", "access", "readlink", "symlink", "link", "replace", "listdir", "scandir", "chdir", "getcwd")
_TWO_PATHS = ("rename", "replace", "link", "symlink")


class _StandIn:
    """Not a function, since a builtin that a class keeps as an attribute does not become a method."""

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._call = call
        self._name: str = original.__name__
        self.__module__ = "io" if original is io.open else "os"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._call(*args, **kwargs)
        except OSError as error:
            # Name the script's path, not the one in the scratch folder.
            names = [os.fspath(path) for path in args[:2] if isinstance(path, str | bytes | os.PathLike)]
            if names and error.errno is not None:
                error.filename = names[0]
                if self._name in _TWO_PATHS:
                    error.filename2 = names[-1]
            raise

    def __reduce__(self) -> str:
        return self._name


def redirect(patches: Patches, files: Files, on_write: Callable[[str], None]) -> None:
    calls: dict[str, Callable[..., Any]] = {name: getattr(files, name) for name in (*_OWN, "getcwdb")}
    calls |= {name: files.reading(name) for name in _READING}
    calls |= {name: files.changing(name) for name in _CHANGING}
    calls |= {name: files.changing(name, follows=False) for name in ("lchown", "lchmod")}
    calls |= {name: files.creating(name) for name in ("mkdir", "mkfifo", "mknod")}
    calls |= {name: files.removing(name) for name in ("remove", "unlink", "rmdir")}
    list_attributes = files.reading("listxattr")
    calls["listxattr"] = lambda path=".", **options: list_attributes(path or ".", **options)
    calls |= {"lstat": files.reading("lstat", follows=False), "rename": files.replace}
    stand_ins = {
        id(old): _StandIn(old, call) for name, call in calls.items() if (old := getattr(os, name, None))
    }
    stand_ins[id(io.open)] = _StandIn(io.open, _opening(io.open, files, on_write))

    # Modules that are loaded already may hold these under other names, as `tarfile` holds `open`.
    holders = [
        m for name, m in sys.modules.items() if name not in ("posix", "_io") and hasattr(m, "__dict__")
    ]
    # So do classes of these two, in Python 3.10 and from 3.13.
    classes = [kind for module in (glob, pathlib) for kind in vars(module).values() if isinstance(kind, type)]
    for holder in dict.fromkeys([builtins, *holders, *classes]):
        for name, value in list(vars(holder).items()):
            held = value.__func__ if type(value) is staticmethod else value
            if id(held) in stand_ins:
                patches.set(holder, name, stand_ins[id(held)])
    for name in ("supports_dir_fd", "supports_fd", "supports_follow_symlinks", "supports_effective_ids"):
        able = getattr(os, name)
        patches.set(os, name, able | {stand_ins[id(call)] for call in able if id(call) in stand_ins})
    patches.set(io, "FileIO", _file_io(files))


def _opening(
    original: Callable[..., Any], files: Files, on_write: Callable[[str], None]
) -> Callable[..., Any]:
    def opener(path: Any, flags: int) -> int:
        descriptor = files.open(path, flags, 0o666)
        if flags & os.O_TRUNC and not files.is_exempt(found := files.locate(path)):
            on_write(found)
        return descriptor

    def open_(*args: Any, **kwargs: Any) -> Any:
        # With an opener the file object keeps the script's name for it. The script's own calls `os.open`.
        if len(args) < 8 and kwargs.get("opener") is None:
            kwargs["opener"] = opener
        return original(*args, **kwargs)

    return open_


def _file_io(files: Files) -> type:
    original = io.FileIO

    class StandsForTheOriginal(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original) if cls is FileIO else super().__instancecheck__(instance)

    class FileIO(io.FileIO, metaclass=StandsForTheOriginal):  # type: ignore[metaclass]
        def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
            super().__init__(file, mode, closefd, opener or functools.partial(files.open, mode=0o666))

    return FileIO


def keep_litter_away(patches: Patches, temporary: str, user: UserCode) -> None:
    """Temporary files become real ones in the scratch folder, where other programs can use them.

    `gettempdir()` stays as it is, since people keep data there.
    """

    def choose_folder(original: Callable[..., Any], prefix: Any, suffix: Any, folder: Any) -> Any:
        prefix, suffix, chosen, kind = original(prefix, suffix, folder)
        if os.fsdecode(chosen) == tempfile.gettempdir():
            chosen = os.fsencode(temporary) if kind is bytes else temporary
        return prefix, suffix, chosen, kind

    def write_bytecode(original: Callable[..., None], loader: Any, *args: Any, **kwargs: Any) -> None:
        if not user.path(loader.path):
            original(loader, *args, **kwargs)

    patches.wrap(tempfile, "_sanitize_params", choose_folder)
    patches.wrap(SourceFileLoader, "set_data", write_bytecode)
