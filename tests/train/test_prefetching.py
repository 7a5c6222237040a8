import collections
import dataclasses

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader

from ammeter import prefetch
from ammeter.base.errors import UsageError

pytestmark = pytest.mark.cuda_build

Pair = collections.namedtuple("Pair", "x name")


@dataclasses.dataclass(frozen=True)
class Record:
    x: torch.Tensor


class Graph:
    def __init__(self, x):
        self.x = x

    def to(self, device):
        return Graph(self.x.to(device))


def test_nested_batches_arrive_on_the_gpu_in_their_own_containers(cuda):
    x = torch.arange(3.0)
    source = {
        "pair": Pair(x, "a"),
        "list": [Record(x), (x.expand(2, 3), None)],
        "tokens": collections.UserDict(ids=x),
        "packed": pack_sequence([x[:2], x], enforce_sorted=False),
        "graph": Graph(x),
    }
    (moved,) = prefetch([source])
    tensors = [
        moved["pair"].x,
        moved["list"][0].x,
        moved["list"][1][0][1],
        moved["tokens"]["ids"],
        moved["graph"].x,
    ]
    assert all(tensor.is_cuda and tensor.tolist() == [0, 1, 2] for tensor in tensors)
    assert moved["pair"].name == "a" and type(moved["tokens"]) is collections.UserDict
    assert moved["packed"].data.is_cuda and not moved["packed"].batch_sizes.is_cuda
    assert not source["tokens"]["ids"].is_cuda and not source["list"][0].x.is_cuda


def test_the_next_batch_is_copied_on_a_side_stream_before_this_one_is_used(cuda):
    events = []

    class Copies(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.to and kwargs:
                on_side_stream = torch.cuda.current_stream() != torch.cuda.default_stream()
                events.append(
                    ("copy", int(args[0]), on_side_stream, args[0].is_pinned(), kwargs["non_blocking"])
                )
            return func(*args, **(kwargs or {}))

    with Copies():
        for value in prefetch(torch.tensor(i) for i in range(3)):
            events.append(("use", int(value)))
    copy = [("copy", i, True, True, True) for i in range(3)]
    assert events == [copy[0], copy[1], ("use", 0), copy[2], ("use", 1), ("use", 2)]


def test_a_loader_error_comes_after_the_batches_before_it(cuda):
    def failing():
        yield torch.ones(1)
        raise OSError("unreadable image")

    batches = iter(prefetch(failing()))
    assert next(batches).item() == 1
    with pytest.raises(OSError, match="unreadable image"):
        next(batches)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_it_has_the_loaders_length_and_starts_again(virtual, device):
    batches = prefetch(DataLoader(range(5), batch_size=2), device)
    assert len(batches) == 3
    for _ in range(2):
        assert [(b.tolist(), b.device.type) for b in batches] == [
            ([0, 1], device),
            ([2, 3], device),
            ([4], device),
        ]
    assert list(prefetch([], device)) == []
    assert not hasattr(prefetch(iter([]), device), "__len__")


def test_something_that_is_no_loader_is_refused():
    with pytest.raises(UsageError, match="not int"):
        prefetch(3)
