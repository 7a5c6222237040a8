"""What a branch computes in place of the kernels that only CUDA has, on float32 tensors on the host.

Each is given its operator's arguments by name, and returns the leading results. None draws for dropout.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from ammeter.virtual.numerics import recurrence
from ammeter.virtual.numerics.fused_kernels import Scores, rms_norm_backward

Arguments = dict[str, Any]
_aten = torch.ops.aten


def _scores(given: Arguments) -> Scores:
    inputs = given["query"], given["key"], given["value"]
    return Scores(inputs, given.get("attn_bias"), 0.0, given.get("is_causal", False), given.get("scale"))


def _attention(given: Arguments) -> Any:
    return _scores(given).forward(seed=0)[:1]


def _attention_backward(given: Arguments) -> Any:
    scores, for_bias = _scores(given), given.get("grad_input_mask", [False])[-1]
    grad = given["grad_out"] if "grad_out" in given else given["grad_out_"]
    return scores.backward(grad, *scores.forward(seed=0), 0, for_bias)[: 3 + for_bias]


def _batch_norm(given: Arguments) -> Any:
    return _aten.native_batch_norm(*given.values())


def _batch_norm_backward(given: Arguments) -> Any:
    """`save_var` holds the inverse deviation. cuDNN's kernel is used only in training."""
    names = "grad_output input weight running_mean running_var save_mean save_var".split()
    return _aten.native_batch_norm_backward(*map(given.get, names), True, given["epsilon"], [True] * 3)


def _gates(given: Arguments, side: str, count: int) -> tuple[Tensor, ...]:
    gates, bias = given[f"{side}_gates"], given.get(f"{side}_bias")
    parts: tuple[Tensor, ...] = (gates if bias is None else gates + bias).chunk(count, 1)
    return parts


def _lstm_cell(given: Arguments) -> Any:
    takes, keeps, new, gives = map(torch.add, _gates(given, "input", 4), _gates(given, "hidden", 4))
    cell = keeps.sigmoid() * given["cx"] + takes.sigmoid() * new.tanh()
    return gives.sigmoid() * cell.tanh(), cell


def _gru_cell(given: Arguments) -> Any:
    ours, state = _gates(given, "input", 3), _gates(given, "hidden", 3)
    resets, keeps = ((ours[gate] + state[gate]).sigmoid() for gate in (0, 1))
    return torch.lerp((ours[2] + resets * state[2]).tanh(), given["hx"], keeps)


KERNELS: dict[str, Callable[[Arguments], Any]] = {
    **{
        f"_scaled_dot_product_{kind}_attention{direction}": kernel
        for kind in ("flash", "efficient", "cudnn")
        for direction, kernel in (("", _attention), ("_backward", _attention_backward))
    },
    "cudnn_batch_norm": _batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_backward,
    "cudnn_grid_sampler": lambda given: grid_sample(given["self"], given["grid"], align_corners=True),
    "_cudnn_rnn": recurrence.forward,
    "_cudnn_rnn_backward": recurrence.backward,
    "_fused_rms_norm_backward": lambda given: rms_norm_backward(*given.values()),
    "_thnn_fused_gru_cell": _gru_cell,
    "_thnn_fused_lstm_cell": _lstm_cell,
}
