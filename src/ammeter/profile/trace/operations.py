"""Groups a timeline's kernels by the op and the place that launched them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ammeter.profile.products import Shape
from ammeter.profile.signatures import (
    Argument,
    ResultShapes,
    is_product,
    precision_of,
    product_of,
    result_shapes,
)
from ammeter.profile.trace.arguments import arguments_of
from ammeter.profile.trace.intervals import Floats
from ammeter.profile.trace.kernel_names import is_for_misaligned_sizes, kind_of, precision_in
from ammeter.profile.trace.origins import NO_OP, Origin, Origins
from ammeter.profile.trace.reading import Ints, Label, Role, Trace
from ammeter.profile.trace.timeline import NO_ROW, Timeline
from ammeter.profile.workload import Kernel, Kind, Operation

_NO_OPTIMIZER = -1


def group_operations(
    trace: Trace, timeline: Timeline, origins: Origins, idle: Floats
) -> tuple[Operation, ...]:
    steps = max(timeline.steps, 1)
    launched = timeline.launch != NO_ROW
    origin = np.where(launched, origins.origin[timeline.launch], 0)
    call = np.where(launched, origins.call[timeline.launch], timeline.rows)
    optimizer = np.where(launched, _optimizers(trace, trace.start[timeline.launch]), _NO_OPTIMIZER)

    sources, source = _pairs(origin, optimizer)
    calls = np.bincount(_pairs(source, call)[0][:, 0], minlength=len(sources))
    groups, group = _pairs(source, trace.label[timeline.rows])
    weights = (None, timeline.end - timeline.start, timeline.wall, idle)
    totals = np.stack([np.bincount(group, each, len(groups)) for each in weights], axis=1) / steps
    transfers = set(trace.label[timeline.rows[timeline.is_transfer]].tolist())

    kernels = defaultdict(list)
    for (index, label), figures in zip(groups.tolist(), totals.tolist(), strict=True):
        kind = Kind.TRANSFER if label in transfers else Kind.OTHER
        kernels[index].append((trace.labels[label], Kernel(trace.labels[label].name, kind, *figures)))

    arguments = {each.op: arguments_of(trace.labels[each.op]) for each in origins.table if each.op != NO_OP}
    results: dict[tuple[Shape, Shape], Shape] = {}
    for label, recorded in arguments.items():
        results.update(result_shapes(_short_name(trace.labels[label]), recorded))
    operations = []
    for index, (origin_number, optimizer_label) in enumerate(sources.tolist()):
        made_by = origins.table[origin_number]
        operation = Operation(
            op=made_by.annotation or "" if made_by.op == NO_OP else _short_name(trace.labels[made_by.op]),
            place=made_by.place,
            calls=float(calls[index]) / steps,
            kernels=(),
            backward=made_by.backward,
            optimizer=None
            if optimizer_label == _NO_OPTIMIZER
            else trace.labels[optimizer_label].name.removesuffix(".step"),
        )
        operations.append(
            _describe(operation, made_by, arguments.get(made_by.op, []), kernels[index], results)
        )
    return tuple(operations)


def _short_name(label: Label) -> str:
    return label.name.removeprefix("aten::")


def _pairs(left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """The distinct pairs, and which of them each position holds."""
    base = int(right.max(initial=0)) + 2
    keys, index = np.unique(left * base + right + 1, return_inverse=True)
    return np.stack([keys // base, keys % base - 1], axis=1), index


def _optimizers(trace: Trace, moments: Floats) -> Ints:
    """The label of the optimizer that is updating weights at each moment."""
    rows = trace.rows(Role.OPTIMIZER)
    if not len(rows):
        return np.full(len(moments), _NO_OPTIMIZER)
    rows = rows[np.argsort(trace.start[rows], kind="stable")]
    start, end = trace.start[rows], trace.end(rows)
    # A step that is given a closure, as Lightning's are, runs the forward and backward passes first.
    backward_ends = np.r_[-np.inf, np.sort(trace.end(trace.rows(Role.BACKWARD)))]
    update_start = np.maximum(start, backward_ends[np.searchsorted(backward_ends, end) - 1])
    index = (np.searchsorted(start, moments, side="right") - 1).clip(0)
    is_updating = (moments >= update_start[index]) & (moments <= end[index])
    return np.where(is_updating, trace.label[rows[index]], _NO_OPTIMIZER)


def _describe(
    operation: Operation,
    origin: Origin,
    arguments: list[Argument],
    launched: list[tuple[Label, Kernel]],
    results: ResultShapes,
) -> Operation:
    precision = precision_of(operation.op, arguments)
    kernels = []
    for label, kernel in launched:
        if label.role == Role.KERNEL:
            kind = kind_of(label.name, is_product(operation.op))
            own = precision or precision_in(label.name)
            if kind is Kind.TENSOR_CORE and own == "fp32":
                own = "tf32"
            misaligned = kind is not Kind.PLAIN_MATRIX and is_for_misaligned_sizes(label.name, own)
            kernel = replace(kernel, kind=kind, precision=own, misaligned=misaligned)
        else:
            kernel = replace(kernel, is_copy_or_fill=True)
        kernels.append(kernel)
    if precision == "fp32" and any(kernel.precision == "tf32" for kernel in kernels):
        precision = "tf32"
    return replace(
        operation,
        kernels=tuple(kernels),
        shape=arguments[0].shape if arguments else (),
        product=product_of(operation.op, arguments, results),
        precision=precision,
        cast=origin.converting
        and (precision is not None or not arguments)
        and all(label.role == Role.KERNEL for label, _ in launched),
    )
