from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ammeter.base.deferred import torch
from ammeter.base.sites import Site
from ammeter.dataflow.subscriptions import IN_BACKWARD, Operation, on, on_operations
from ammeter.dataflow.values import is_finite, is_measurable, is_sampled, shape_of, size_of, tensors_in
from ammeter.loop.events import BackwardStarted, OptimizerStep
from ammeter.loop.records import Backward
from ammeter.rules.precision.finiteness import Finiteness
from ammeter.rules.rule import Claim, Rule, plural

_LARGE_SHARE = 0.25
_LARGE_LOSS = 0.1
_REPEATED = frozenset({"_to_copy", "mm", "bmm", "convolution_backward", "mul", "div", "mse_loss_backward"})
_SMALLEST_JUDGED = 64  # a few values may vanish by chance
_LARGEST_REPEATED, _LARGEST_FACTOR = 1 << 15, 1 << 18
_RECURRENT = (
    " Autocast runs this recurrent layer in float16 even when asked for bfloat16, so keep it in float32.",
    "Call the layer with autocast off and float32 inputs. `ammeter.keep_fp32` does that for you.",
)


@dataclass
class _Sample:
    """Of one backward pass."""

    backward: Backward
    nonzero: int = 0
    flushed: int = 0
    subnormal: int = 0  # or flushed
    worst_lost_magnitude: float = 0.0  # the largest share of one operation's total magnitude that was flushed

    def count(self, got: torch.Tensor, wanted: torch.Tensor) -> None:
        magnitude = wanted.abs().float()
        lost = magnitude * (got == 0)
        nonzero, flushed = int(magnitude.count_nonzero()), int(lost.count_nonzero())
        self.nonzero += nonzero
        self.flushed += flushed
        self.subnormal += nonzero - int((magnitude >= torch.finfo(torch.float16).tiny).sum())
        if nonzero >= _SMALLEST_JUDGED or flushed == nonzero >= _SMALLEST_JUDGED / 8:
            self.worst_lost_magnitude = max(self.worst_lost_magnitude, float(lost.sum() / magnitude.sum()))


def _part_of(operation: Operation, results: list[torch.Tensor]) -> tuple[Sequence[Any], list[torch.Tensor]]:
    """The arguments and results of a part of a large operation, so that repeating it takes little memory."""
    args, first, got = operation.args, operation.args[0], results[0]
    rows = max(1, _LARGEST_REPEATED * len(got) // max(got.numel(), size_of(first))) if got.dim() else 0
    if operation.name == "convolution_backward":
        if max(first.numel(), args[1].numel()) <= _LARGEST_REPEATED:
            return args, results
        # The weight's gradient is a sum over all samples.
        for_input = [first[:rows], args[1][:rows], *args[2:-1], [True, False, False]]
        return for_input, [got[:rows]] if args[-1][0] else []
    if operation.name == "mm":
        columns = max(1, _LARGEST_FACTOR // max(len(args[1]), 1))
        return [first[:rows], args[1][:, :columns]], [got[:rows, :columns]]
    if not got.dim() or shape_of(first)[:1] != got.shape[:1]:
        return args, results
    parts = [a[:rows] if a is first or (len(shape_of(a)) == got.dim() and len(a) > 1) else a for a in args]
    return parts, [got[:rows]]


class GradientUnderflow(Rule):
    """Sampled backward passes are repeated in float32, operation by operation.

    It fires when, in most of them, float16 flushes over a quarter of the nonzero gradient values to zero, and
    some operation loses over a tenth of its gradient's magnitude that way. Tiny values that vanish beside
    large ones, as in a softmax over a big vocabulary, are not enough. Where the loss is not scaled and a
    quarter of the values are subnormal, the finding is a note.

    Under bfloat16 autocast, torch still runs `LSTM`, `GRU` and `RNN` in float16, and the finding names that
    layer.
    """

    name = "gradient-underflow"
    severity = "warning"
    summary = "Float16 flushes a large share of nonzero gradients to zero."
    why = (
        "Float16 cannot hold values under 6e-8. The layers behind a flushed gradient learn slowly or "
        "not at all."
    )
    fix = (
        "Scale the loss with `torch.amp.GradScaler` (or raise its `init_scale`), or use bfloat16. "
        '`ammeter.Stepper(optimizer, precision="fp16")` scales it for you.'
    )
    wrong = """
        with torch.autocast("cuda", dtype=torch.float16):
            loss = criterion(model(x), y)
        loss.backward()
        optimizer.step()
    """
    right = """
        with torch.autocast("cuda", dtype=torch.float16):
            loss = criterion(model(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    """
    needs = "no backward pass ran in float16"
    applies_to = "16 bits"
    needs_values = depends_on_batch_size = judges_magnitudes = True
    framework_fixes: ClassVar = {
        "Accelerate": (
            'Pass `mixed_precision="fp16"` or `"bf16"` to `Accelerator`, and call '
            "`accelerator.backward(loss)`."
        ),
        "Lightning": 'Use `Trainer(precision="16-mixed")` or `"bf16-mixed"`, with no autocast of your own.',
        "Trainer": "Set `fp16=True` or `bf16=True` in `TrainingArguments`, and load the model in float32.",
    }

    def start(self) -> None:
        self._finiteness = self.loop.use(Finiteness)
        self._samples: defaultdict[Site | None, deque[_Sample]] = defaultdict(lambda: deque(maxlen=32))
        self._sample: _Sample | None = None
        self._recurrent_at: Site | None = None  # a layer that is in float16 under bfloat16 autocast

    @on_operations("_cudnn_rnn")
    def recur(self, operation: Operation) -> None:
        if operation.args[0].dtype == torch.float16 and torch.get_autocast_dtype("cuda") == torch.bfloat16:
            self._recurrent_at = self.site()

    @on(BackwardStarted)
    def backward(self, event: BackwardStarted) -> None:
        step = self.loop.steps
        if self._sample is None and self.loop.watches_closely and (step < 4 or self._is_due(step)):
            self._sample = _Sample(event.backward)

    def _is_due(self, step: int) -> bool:
        """Ever more rarely, once there are samples: the first steps may all be skipped."""
        return (not self._samples and step < 32) or (step >= 8 and is_sampled(step // 2))

    @on_operations(IN_BACKWARD)
    def repeat(self, operation: Operation) -> None:
        sample = self._sample
        if (
            sample is None
            or operation.name not in _REPEATED
            or self.loop.backwards.running is not sample.backward
        ):
            return
        outputs = list(tensors_in(operation.result, 1))
        if not outputs or outputs[0].dtype != torch.float16 or not all(map(is_measurable, outputs)):
            return
        if operation.in_place or (operation.kwargs and operation.name != "_to_copy"):
            return
        args, outputs = _part_of(operation, outputs)
        if not outputs:
            return
        wide = [a.float() if getattr(a, "dtype", None) is torch.float16 else a for a in args]
        exact = args[0] if operation.name == "_to_copy" else operation.operator(*wide)
        for got, wanted in zip(outputs, tensors_in(exact, 1), strict=True):
            if is_measurable(wanted) and is_finite(wanted):
                sample.count(got, wanted)

    @on(OptimizerStep)
    def stepped(self, event: OptimizerStep) -> None:
        sample, self._sample = self._sample, None
        if (
            sample
            and sample.nonzero
            and not event.skipped
            and not self._finiteness.first_in([sample.backward])
        ):
            self.exercised = True
            self._samples[sample.backward.site].append(sample)

    def conclude(self) -> Iterator[Claim]:
        cause, fix = _RECURRENT if self._recurrent_at else ("", "")
        for site, samples in self._samples.items():
            bad = [
                s
                for s in samples
                if s.flushed > _LARGE_SHARE * s.nonzero and s.worst_lost_magnitude > _LARGE_LOSS
            ]
            if len(bad) * 2 > len(samples):
                share = sum(s.flushed for s in bad) / sum(s.nonzero for s in bad)
                last = bad[-1].backward
                scaling = f"a loss scale of {last.scale:g}" if last.scale else "no loss scaling"
                yield self.claim(
                    self._recurrent_at or site,
                    f"With {scaling}, float16 flushed {share:.0%} of the nonzero gradient values to zero, "
                    f"in {len(bad)} of "
                    f"{plural(len(samples), 'sampled backward pass', 'sampled backward passes')}.{cause}",
                    fix=fix,
                    explains=("gradient-never-arrives", "rounding-dominates", "float16-margin"),
                    subject=self.subject_of(last),
                )
            elif all((s.backward.scale or 1) <= 1 for s in samples):
                share = sum(s.subnormal for s in samples) / sum(s.nonzero for s in samples)
                if share > _LARGE_SHARE:
                    yield self.claim(
                        self._recurrent_at or site,
                        f"With a loss scale of 1, {share:.0%} of the nonzero gradient values are too small "
                        f"for float16 to keep all their digits. Few are lost yet.{cause}",
                        severity="note",
                        fix=fix,
                    )
