"""The calls that make the host wait for the GPU."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

# Python's ways of reading a tensor, and the names that people know them by.
READS = {
    "item": ".item()",
    "tolist": ".tolist()",
    "__bool__": "bool(tensor)",
    "__float__": "float(tensor)",
    "__int__": "int(tensor)",
    "__index__": "a tensor as an index",
    "__repr__": "print(tensor)",
    "__format__": "a tensor in a format string",
}
# The host needs a value, or the size of the result.
_OPS = {
    *("nonzero", "masked_select", "equal", "allclose", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "_linalg_check_errors"),
}
_MASKS = (torch.bool, torch.uint8)


def explicit_syncs() -> Iterator[tuple[object, str]]:
    """Whatever has a `synchronize`, and its name."""
    yield torch.cuda, "torch.cuda.synchronize()"
    yield torch.accelerator, "torch.accelerator.synchronize()"
    yield torch.cuda.Stream, "Stream.synchronize()"
    yield torch.cuda.Event, "Event.synchronize()"


def sync_in(
    op: str, args: Sequence[Any], kwargs: dict[str, Any], on_gpu: Callable[[torch.Tensor], bool | None]
) -> str | None:
    """What to call the sync that this op on the GPU makes, if it makes one."""
    if op in _OPS:
        return op.strip("_2")
    if op == "repeat_interleave" and kwargs.get("output_size") is None:
        return op
    if op in ("index", "index_put_", "index_put"):
        indices = [index for index in args[1] if index is not None]
        # Assigning one number through one mask becomes `masked_fill_`.
        is_fill = op != "index" and len(indices) == 1 and args[2].numel() == 1
        if not is_fill and any(index.dtype in _MASKS and on_gpu(index) for index in indices):
            return "indexing with a mask"
    return None
