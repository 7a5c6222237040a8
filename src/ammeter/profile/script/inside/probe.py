"""Leads the script through a plan of experiments, one training step at a time.

Each part of the plan is a generator: it yields to let the script run a step, and is told whether that step's
update was applied.
"""

import os
import time
from collections.abc import Generator
from dataclasses import asdict
from statistics import median_low
from typing import Any, TypeVar

import torch

from ammeter.base.patching import Patches
from ammeter.base.torch_private.profiling import keep_optimizers_uncompiled
from ammeter.launch.probe import ProbeContext
from ammeter.loop.overrides import replace_16_bits
from ammeter.profile.script.inside.cuda_kernels import prefer_cuda_kernels
from ammeter.profile.script.inside.loaders import Loaders
from ammeter.profile.script.inside.precision import force_float32, force_mixed
from ammeter.profile.script.inside.recorder import MAX_CALLS, Recorder
from ammeter.profile.script.inside.steps import Steps
from ammeter.profile.script.inside.tracing import start_tracing
from ammeter.profile.script.record import (
    AS_WRITTEN,
    CACHED,
    FLOAT32,
    MIXED,
    SAME_PRECISION,
    Record,
    RecordedStep,
    Timing,
)
from ammeter.virtual.device.places import UNSURE, raw_place

_Result = TypeVar("_Result")
Plan = Generator[None, bool, _Result]

WARM_UP_STEPS = 5
BLOCKS, BLOCK_STEPS = 5, 4
TRACED_STEPS = 4
_RECORDED_STEPS = 3  # the middle one by length is kept: another may hold logging or an evaluation
_SLOW_SECONDS = 20.0
_MOST_SKIPPED = 8  # while a loss scale settles
_COMPILED = (
    "Times and causes are of the compiled step, so they name no module. The optimizer's own step was left "
    "uncompiled, and syncs and activations are of an eager step."
)
_HOW = {
    AS_WRITTEN: "as written",
    CACHED: "on one cached batch",
    MIXED: "with autocast switched on by ammeter",
    FLOAT32: "with autocast switched off by ammeter",
}


def _gpus_in_use() -> list[int]:
    """The fullest first. A script may name its device everywhere and leave the current one at 0."""
    held = {gpu: torch.cuda.memory_allocated(gpu) for gpu in range(torch.cuda.device_count())}
    return sorted(filter(held.get, held), key=held.__getitem__, reverse=True) or [0]


class ProfileProbe:
    """Options: `folder`, for the trace; `measure`, true to time steps even on a virtual GPU;
    `widen`, true to take only the float32 variant, of a script whose 16-bit casts all give float32.
    """

    def __init__(self, context: ProbeContext) -> None:
        self._context = context
        self._record = Record()
        self._snapshot: dict[str, Any] = {}
        self._compiled = False
        self._widens = context.options.get("widen", False)
        self._measures = context.options.get("measure", not context.virtual)

    def __enter__(self) -> "ProfileProbe":
        self._patches = Patches()
        self._loaders = Loaders(self._context.loop)
        self._steps = Steps(self._context.loop, self._step_ended)
        if not self._context.virtual:
            self._patches.wrap(torch, "compile", self._compile)
            keep_optimizers_uncompiled(self._patches)
        self._plan = (
            self._widened() if self._widens else self._measure() if self._measures else self._forecast()
        )
        self._patches.callback(self._plan.close)
        next(self._plan)
        return self

    def __exit__(self, *error: object) -> None:
        self._patches.close()

    def end(self, error: BaseException | None) -> None:
        if error is None and not (self._measures or self._widens) and self._record.unfinished:
            self._plan.close()
            self._time_loader()
        self._snapshot = asdict(self._record)

    def snapshot(self) -> dict[str, Any]:
        return self._snapshot

    def _step_ended(self, applied: bool) -> None:
        self._loaders.step_ended()
        if self._record.unfinished is None:
            return
        try:
            self._plan.send(applied)
        except StopIteration:
            self._record.unfinished = None
            self._context.stop("The profile is complete.")

    def _compile(self, original: Any, *args: Any, **options: Any) -> Any:
        self._compiled |= not options.get("disable")
        return original(*args, **options)

    def _begin(self, task: str) -> None:
        self._record.unfinished = task
        self._snapshot = asdict(self._record)  # what survives if the process is killed

    def _forecast(self) -> Plan[None]:
        self._begin("waiting for the first optimizer step")
        yield
        yield from self._record_step(AS_WRITTEN)
        with Patches() as patches:
            self._time_loader()
            if other := self._change_precision(patches):
                yield from self._record_other(other)

    def _widened(self) -> Plan[None]:
        with Patches() as patches:
            replace_16_bits(patches, torch.float32)
            self._begin("waiting for the first optimizer step")
            yield
            if self._measures:
                yield from self._time_steps(FLOAT32)
            yield from self._record_step(FLOAT32, count=1)

    def _measure(self) -> Plan[None]:
        self._begin("waiting for the first optimizer step")
        for _ in range(2 * _MOST_SKIPPED):
            if (yield):
                break
        self._record.device = torch.cuda.get_device_name(_gpus_in_use()[0])
        yield from self._time_steps(AS_WRITTEN)
        yield from self._trace()
        yield from self._record_step(AS_WRITTEN)
        if self._loaders.training is not None:
            with Patches() as patches:
                self._loaders.replay_one_batch(patches)
                yield from self._time_steps(CACHED)
        # Last, since a model that was not written for it may crash.
        with Patches() as patches:
            if other := self._change_precision(patches):
                yield from self._time_steps(other)
                yield from self._record_other(other)

    def _record_other(self, variant: str) -> Plan[None]:
        yield from self._record_step(variant, count=1)
        steps = self._record.steps
        if (precision := steps[variant].precision) == steps[AS_WRITTEN].precision:
            del steps[variant]
            self._record.timings.pop(variant, None)
            self._note(SAME_PRECISION.format(precision))
        elif variant == MIXED:
            self._note("The mixed step runs each model under autocast, with no loss scaling.")

    def _record_step(self, variant: str, count: int = _RECORDED_STEPS) -> Plan[None]:
        self._begin(f"recording a step {_HOW[variant]}")
        recorder = Recorder(self._context.loop, self._steps, self._on_gpu)
        applied: list[RecordedStep] = []
        skipped: list[RecordedStep] = []
        started = time.monotonic()
        with Patches() as patches:
            if self._context.virtual:
                prefer_cuda_kernels(patches)
            if self._compiled:  # a compiled region would hide its operations
                patches.enter_context(torch.compiler.set_stance("force_eager"))
                self._note(_COMPILED)
            recorder.start(patches)
            if self._steps.are_by_hand or (count == 1 and self._steps.several_optimizers):
                yield  # this step still uses a forward pass from before the recording
                recorder.take_step(0)
            while len(applied) < count and len(skipped) < _MOST_SKIPPED:
                (applied if (yield) else skipped).append(recorder.take_step(self._loaders.batches))
                by_length = {len(step.calls): step for step in applied or skipped}  # the latest of each
                typical = median_low(len(step.calls) for step in applied or skipped)
                self._record.steps[variant] = by_length[typical]
                if time.monotonic() - started > _SLOW_SECONDS and len(applied) + len(skipped) > 1:
                    break
        if not applied:
            self._note(f"The loss scaler skipped every recorded step ({variant}), so the update is left out.")
        if len(self._record.steps[variant].calls) >= MAX_CALLS:
            self._note(f"Only the first {MAX_CALLS:,} ops of the step were recorded.")

    def _time_steps(self, variant: str) -> Plan[None]:
        """Syncs between blocks of steps only, so that the host may run ahead as it does in training."""
        self._begin(f"timing steps {_HOW[variant]}")
        for _ in range(WARM_UP_STEPS + (variant != CACHED) * self._loaders.queued_batches):
            yield
        gpus = _gpus_in_use()
        for gpu in gpus:
            torch.cuda.synchronize(gpu)
            torch.cuda.reset_peak_memory_stats(gpu)
        seconds = []
        for _ in range(BLOCKS):
            started = time.perf_counter()
            for _ in range(BLOCK_STEPS):
                yield
            for gpu in gpus:
                torch.cuda.synchronize(gpu)
            seconds.append((time.perf_counter() - started) / BLOCK_STEPS)
            self._record.timings[variant] = Timing(
                tuple(seconds), max(map(torch.cuda.max_memory_allocated, gpus))
            )

    def _trace(self) -> Plan[None]:
        self._begin("recording a trace")
        path = os.path.join(self._context.options["folder"], f"{os.getpid()}.json")
        warm_up = 2 + self._loaders.queued_batches  # workers fill their queue while the profiler starts
        with Patches() as patches:
            profiler = start_tracing(patches, self._context, warm_up, TRACED_STEPS, path, self._compiled)
            for _ in range(warm_up + TRACED_STEPS):
                yield
                profiler.step()
        self._record.trace = path

    def _change_precision(self, patches: Patches) -> str | None:
        """Switches to the precision that the script does not use, and names it."""
        step = self._record.steps[AS_WRITTEN]
        if not any(call.product for call in step.calls):
            return None
        if step.precision in ("fp32", "tf32"):
            has_bf16 = torch.cuda.get_device_capability(_gpus_in_use()[0]) >= (8, 0)
            force_mixed(patches, torch.bfloat16 if has_bf16 else torch.float16)
            return MIXED
        force_float32(patches)
        return FLOAT32

    def _time_loader(self) -> None:
        if self._record.loader is not None:
            return
        try:
            self._record.loader = self._loaders.rate()
        except Exception as error:  # the user's dataset, outside the script's own loop
            self._note(f"The loader could not be timed alone: {type(error).__name__}: {error}")

    def _on_gpu(self, tensor: torch.Tensor) -> bool | None:
        if not self._context.virtual:
            return tensor.is_cuda
        place = raw_place(tensor)
        return None if place == UNSURE else place >= 0

    def _note(self, sentence: str) -> None:
        if sentence not in self._record.notes:
            self._record.notes.append(sentence)
