"""Turns recorded calls into each module's samples, histograms and own errors."""

import numpy as np
from torch import nn

from ammeter.base.torch_private.replay import values_of
from ammeter.compare.backward import Backward
from ammeter.compare.calls import Call
from ammeter.compare.models import Models
from ammeter.compare.replay import OwnError, Replayer
from ammeter.compare.runs import ModuleRecord, Name, Run, Trial
from ammeter.compare.values import exponents, floats_in, sample
from ammeter.hardware.formats import FORMAT_OF_DTYPE

_PATIENCE = 4  # passes that a call may wait for its gradient: a GAN's generator waits for the critic's


class Measurer:
    def __init__(self, trial: Trial, run: Run, replayer: Replayer) -> None:
        self._trial, self._run, self._replayer = trial, run, replayer
        self.waiting: list[Call] = []  # outermost calls

    def settle(self, scale: float | None) -> None:
        """After a backward at `scale`, measure the calls that it reached. With None, measure them all."""
        waiting, self.waiting = self.waiting, []
        for call in waiting:
            is_overdue = len(self._run.passes) - call.position[0] >= _PATIENCE
            if scale is None or is_overdue or any(inner.gradients for inner in call.walk()):
                self._measure(call, scale or 1.0)
            else:
                self.waiting.append(call)

    def sample_weight_gradients(self, models: Models, backward: Backward) -> None:
        for call in self.waiting:  # first, so that modules are listed in the order in which they ran
            for inner in call.walk():
                self._record_of(inner.name, inner.module)
        for module, name in models.modules():
            found = (backward.gradients.get(id(weight)) for weight in module.parameters(recurse=False))
            gradients = [values_of(gradient) / backward.scale for gradient in found if gradient is not None]
            if gradients:
                record = self._record_of(name, module)
                whole = np.concatenate(gradients)
                record.weight_gradients[len(self._run.passes)] = sample(whole)
                record.weight_gradient_exponents += exponents(whole)

    def _record_of(self, name: Name, module: nn.Module) -> ModuleRecord:
        return self._run.modules.setdefault(name, ModuleRecord(type(module).__name__))

    def _measure(self, call: Call, scale: float) -> OwnError:
        children = [self._measure(child, scale) for child in call.children]
        record = self._record_of(call.name, call.module)
        outputs = floats_in(call.output)
        if outputs and outputs[0].dtype in FORMAT_OF_DTYPE:
            record.dtype = FORMAT_OF_DTYPE[outputs[0].dtype].name
        if outputs and call.position[0] in self._trial.sampled:
            values = values_of(outputs[0])
            record.outputs[call.position] = sample(values)
            record.output_exponents += exponents(values)
            if 0 in call.gradients:
                values = values_of(call.gradients[0]) / scale
                record.output_gradients[call.position] = sample(values)
                record.gradient_exponents += exponents(values)
        if call.position[0] not in self._trial.replayed:
            return OwnError()
        own = self._replayer.measure(call, children)
        record.forward = own.forward.worst(record.forward) if own.forward else record.forward
        record.backward = own.backward.worst(record.backward) if own.backward else record.backward
        return own
