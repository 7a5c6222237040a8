"""Sees each call of a model, the mode it ran in, and whether it was part of an evaluation."""

from collections import deque
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from ammeter.base.torch_private import observing as private
from ammeter.base.torch_private.training import BatchNorm
from ammeter.observe.activations import note_layer_output
from ammeter.observe.events import BackwardStarted, ForwardRan, ModeSet
from ammeter.observe.provenance import origin_of
from ammeter.observe.records import Batch, Evaluation, Forward, LoaderPass, Model
from ammeter.observe.tracer import FunctionCall, Tracer
from ammeter.observe.values import checksum_of, shape_of, tensors_in

_WRAPPERS = (nn.parallel.DistributedDataParallel, nn.DataParallel)
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
_MODAL_TYPES = (private.Dropout, BatchNorm, nn.MultiheadAttention, nn.RNNBase)


def _depends_on_mode(module: Any) -> bool:
    if isinstance(module, BatchNorm):
        return bool(module.track_running_stats)
    if isinstance(module, private.Dropout):
        return bool(module.p > 0)
    if isinstance(module, nn.RNNBase):
        return module.dropout > 0 and module.num_layers > 1
    return isinstance(module, nn.MultiheadAttention) and module.dropout > 0


class ForwardTracker:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.models: WeakKeyDictionary[nn.Module, Model] = WeakKeyDictionary()
        self.evaluation_batches = 0
        self._evaluation: Evaluation | None = None
        self._recent_inputs: deque[float | None] = deque(maxlen=64)
        self._root: nn.Module | None = None
        self._in_modal_layer = False
        self._setting_mode = False
        self._consumed: tuple[LoaderPass | None, int] = (None, 0)
        tracer.wrap(nn.Module, "__call__", self._call)
        tracer.wrap(nn.Module, "train", self._set_mode)
        tracer.on_functions([*_DROPOUTS, "scaled_dot_product_attention"], self._note_functional_dropout)
        tracer.subscribe(BackwardStarted, self._end_evaluation)

    def _call(self, original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        tracer, thread = self._tracer, self._tracer.thread
        if private.graph_task_id() >= 0 or isinstance(module, _WRAPPERS):
            return original(module, *args, **kwargs)
        started = None
        if thread.forward is None:
            started = thread.forward = tracer.look(self._start, module, (args, kwargs))
        modal = isinstance(module, _MODAL_TYPES)
        if modal and module.training and thread.forward and thread.forward.batch:
            self._note_training_layer(thread.forward, module)
        self._in_modal_layer = modal
        try:
            output = original(module, *args, **kwargs)
        finally:
            self._in_modal_layer = False
            if started:
                thread.forward = self._root = None
        if type(output) is torch.Tensor and private.has_own_parameters(module):
            tracer.look(note_layer_output, module, output)
        if started:
            tracer.emit(ForwardRan(started.site, started))
        return output

    def _model(self, module: nn.Module) -> Model | None:
        if not isinstance(module, nn.Module) or type(module).__hash__ is None:
            return None
        model = self.models.get(module)
        if model is None:
            parameters = frozenset(map(id, module.parameters()))
            has_modes = any(map(_depends_on_mode, module.modules()))
            model = self.models[module] = Model(type(module).__name__, parameters, has_modes)
        return model if model.parameters else None

    def _start(self, module: nn.Module, inputs: Any) -> Forward | None:
        tracer = self._tracer
        model = self._model(module)
        if model is None:
            return None
        self._root = module
        first = next(tensors_in(inputs, 4), None)
        with_grad = torch.is_grad_enabled()
        forward = Forward(model, tracer.steps, with_grad, module.training, site=tracer.site())
        earlier = None if first is None else origin_of(first).newest(Forward)
        if first is not None and earlier is None:
            forward.checksum = checksum_of(first)
        forward.source = earlier.source if earlier else self._source()
        if with_grad:
            model.latest_training_step = tracer.steps
        untrained_loader = forward.source is not None and not forward.source.trained
        if earlier and earlier.batch and not earlier.fed_backward:
            forward.batch = earlier.batch
        elif not with_grad or (earlier is None and (untrained_loader or not module.training)):
            rows = shape_of(first)[:1]
            forward.batch = self._new_batch(forward, rows[0] if rows else 1, untrained_loader)
        return forward

    def _source(self) -> LoaderPass | None:
        """The pass that this call's batch came from. A prefetcher ends its pass before the last call."""
        source = self._tracer.source
        if source is None:
            return None
        calls = self._consumed[1] + 1 if self._consumed[0] is source else 1
        self._consumed = (source, calls)
        return source if not source.ended or calls <= source.batches else None

    def _new_batch(self, forward: Forward, rows: int, untrained_loader: bool) -> Batch:
        source = forward.source if untrained_loader else None
        evaluation = self._evaluation
        if evaluation is None or evaluation.source is not source:
            evaluation = self._evaluation = Evaluation(source, forward.site, forward.step)
        if forward.checksum is not None:
            key = hash((forward.checksum, forward.model, forward.training))
            evaluation.repeats_input |= key in self._recent_inputs
            self._recent_inputs.append(key)
        evaluation.batches += 1
        evaluation.samples += rows
        evaluation.checksum += forward.checksum or 0.0
        self.evaluation_batches += 1
        return Batch(evaluation, rows)

    def _end_evaluation(self, event: BackwardStarted) -> None:
        fed = {f.batch for f in event.backward.forwards if f.batch and not f.fed_backward}
        for forward in event.backward.forwards:
            forward.fed_backward = True
        self.evaluation_batches = max(0, self.evaluation_batches - len(fed))
        self._evaluation = None
        self._recent_inputs.clear()

    def _note_training_layer(self, forward: Forward, layer: nn.Module) -> None:
        if forward.training_layer or not _depends_on_mode(layer):
            return
        if forward.training:
            forward.training_layer = type(layer).__name__
        elif self._root is not None and all(layer is not known for known in self._root.modules()):
            # A registered layer in training mode inside a model in eval mode was put there on purpose.
            forward.training_layer, forward.training_layer_site = type(layer).__name__, self._tracer.site()

    def _note_functional_dropout(self, call: FunctionCall) -> None:
        forward = self._tracer.thread.forward
        if forward is None or forward.batch is None or forward.training_layer or self._in_modal_layer:
            return
        if call.name in _DROPOUTS:
            switched_on = call.argument(2, "training", call.kwargs.get("train", True))
            drops = switched_on and call.argument(1, "p", 0.5) > 0
        else:
            drops = call.argument(4, "dropout_p", 0.0) > 0
        if drops:
            forward.training_layer = call.name
            forward.training_layer_site = None if forward.training else self._tracer.site()

    def _set_mode(self, original: Callable[..., Any], module: nn.Module, mode: bool = True) -> Any:
        if self._setting_mode:
            return original(module, mode)
        self._setting_mode = True
        try:
            return original(module, mode)
        finally:
            self._setting_mode = False
            self._tracer.emit(ModeSet(self._tracer.site(), frozenset(map(id, module.parameters())), mode))
