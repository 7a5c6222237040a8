"""Decodes the shapes, types and values that `record_shapes=True` writes beside an op."""

import json
from typing import Any

from ammeter.profile.products import Shape
from ammeter.profile.signatures import Argument
from ammeter.profile.trace.reading import Label

_PRECISIONS = {"float": "fp32", "double": "fp64", "c10::Half": "fp16", "c10::BFloat16": "bf16"}
_LONGEST_VALUE = 100


def arguments_of(label: Label) -> list[Argument]:
    dims, types, values, strides = label.inputs()
    return [
        Argument(
            _shape(shape),
            _precision(_item(types, index)),
            _shape(_item(strides, index)) or None,
            _value(_item(values, index)),
        )
        for index, shape in enumerate(dims if isinstance(dims, list) else ())
    ]


def _item(recorded: Any, index: int) -> Any:
    return recorded[index] if isinstance(recorded, list) and index < len(recorded) else None


def _shape(recorded: Any) -> Shape:
    is_shape = isinstance(recorded, list) and all(type(n) is int and 0 <= n < 2**63 for n in recorded)
    return tuple(recorded) if is_shape else ()


def _precision(recorded: Any) -> str | None:
    if not isinstance(recorded, str):
        return None
    return "fp8" if recorded.startswith("c10::Float8") else _PRECISIONS.get(recorded)


def _value(recorded: Any) -> Any:
    if not recorded or not isinstance(recorded, str) or len(recorded) > _LONGEST_VALUE:
        return None
    try:
        return json.loads(recorded.lower() + "0" * recorded.endswith("."))  # it writes True, and 0. for 0.0
    except ValueError:
        return None
