"""Writes one checkpoint file atomically, and reads one back or says what is wrong with it."""

import os
import pickle
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import torch

from ammeter.base.errors import UsageError

FORMAT = "ammeter-checkpoint"
VERSION = 1
_FIELDS = ("epoch", "batch", "metric", "state", "ranks")


def write(path: Path, contents: dict[str, Any]) -> None:
    """Until the new file is whole and on the disk, the old one stays in place."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for leftover in path.parent.glob(f".{path.name}.*.partial"):  # of a save that was killed
            leftover.unlink(missing_ok=True)
        with open(partial, "w+b") as file:
            _save({"format": FORMAT, "version": VERSION, **contents}, file)
            file.flush()
            os.fsync(file.fileno())
            file.seek(0)
            if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file):
                raise UsageError(
                    f"{path} was not saved: it would hold {', '.join(sorted(unsafe))}, which weights_only "
                    "loading refuses; save tensors, numbers, strings and containers of them"
                )
        os.replace(partial, path)
    except OSError as error:
        reason = f"could not save {path}: {error.strerror or error}; earlier checkpoints are intact"
        raise OSError(error.errno, reason) from error
    finally:
        with suppress(OSError):
            partial.unlink()
    _sync_folder(path.parent)


def _save(contents: dict[str, Any], file: BinaryIO) -> None:
    had_checksums = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        torch.save(contents, file)
    except RuntimeError as error:
        if isinstance(error.__context__, OSError):  # torch fails again as it closes the archive
            raise error.__context__ from None
        raise
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UsageError(f"the state cannot be saved: {error}") from error
    finally:
        torch.serialization.set_crc32_options(had_checksums)


def _sync_folder(folder: Path) -> None:
    """Make the rename survive a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read(path: Path) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:  # torch.load does not look at the checksums
                if broken := archive.testzip():
                    raise zipfile.BadZipFile(f"wrong checksum in {broken}")
            file.seek(0)
            contents = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise UsageError(f"{path} holds objects that weights_only loading refuses") from error
        except MemoryError:
            raise
        except Exception as error:  # a damaged archive can fail in any of the readers' ways
            raise UsageError(
                f"{path} is damaged, or is no checkpoint ({error}); restore it from a copy, or move it away"
            ) from error
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise UsageError(
            f"{path} was not written by ammeter.Checkpoints; move it away, or use another folder"
        )
    if contents.get("version") != VERSION:
        raise UsageError(
            f"{path} has checkpoint format {contents.get('version')!r}, and this ammeter reads format "
            f"{VERSION}; upgrade ammeter"
        )
    if missing := [field for field in _FIELDS if field not in contents]:
        raise UsageError(f"{path} is damaged: it lacks {', '.join(missing)}")
    return contents
