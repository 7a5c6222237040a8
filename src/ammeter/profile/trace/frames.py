"""Finds the user's code among the Python frames of a trace, which may come from another machine."""

import re
import sys

from ammeter.base.sites import Site

MODULE_PREFIX = "nn.Module: "
_FRAME = re.compile(r"(.+)\((\d{1,9})\): ")
_INSTALLED = re.compile(r"(site|dist)-packages/|/lib/python\d|^<(?!ipython)")
# The profiler strips the import path from file names, so an installed package can be told only by its name.
_LIBRARIES = sys.stdlib_module_names | {
    *("torch", "torchvision", "torchaudio", "torchmetrics", "torchrec", "triton", "numpy", "PIL", "tqdm"),
    *("transformers", "diffusers", "datasets", "accelerate", "peft", "timm", "einops", "deepspeed", "apex"),
    *("lightning", "pytorch_lightning", "lightning_fabric", "hydra", "ammeter", "IPython", "ipykernel"),
}


def user_site(frame: str) -> Site | None:
    """The place of a frame such as `train.py(12): main`, unless it is a library's."""
    match = _FRAME.match(frame)
    if match is None:
        return None
    path = match[1].replace("\\", "/")
    if _INSTALLED.search(path) or path.partition("/")[0].removesuffix(".py") in _LIBRARIES:
        return None
    return Site(match[1], int(match[2]))


def innermost_user_site(stack: str) -> Site | None:
    """The same for the old schema's `Call stack`, which lists frames from the inside out."""
    return next(filter(None, map(user_site, stack.split(";"))), None)
