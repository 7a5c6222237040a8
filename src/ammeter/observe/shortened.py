"""How the launcher tells the observer that it cut a loader short."""

from weakref import WeakKeyDictionary

_full_batches: "WeakKeyDictionary[object, int]" = WeakKeyDictionary()


def note_shortened(loader: object, full_batches: int | None) -> None:
    """`full_batches` is None, or 0, when the loader has no length."""
    _full_batches[loader] = full_batches or 0


def full_length(loader: object) -> int | None:
    """The batches that a shortened loader really has, 0 if unknown; None for a loader that runs whole."""
    return _full_batches.get(loader)
