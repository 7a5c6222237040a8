"""What would help. Each remedy rewrites the recorded allocations, and the result is played again."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

from ammeter.fit.replay import Card, Span, peak_of
from ammeter.fit.results import Remedy
from ammeter.fit.sources import PRODUCTS
from ammeter.fit.trace import FOR_EVER, Buffer, ModuleCall, Source, Stage, Trace

_WORTHWHILE = 0.02  # of the peak
_RANKS = 8  # to shard over, for a job that has one
_CHUNKS = 8
_MANY_CLASSES = 8192
_FUSED = {"Adam", "AdamW", "SGD"}
_WITH_8_BIT_STATE = {"Adam", "AdamW", "RMSprop", "Lion"}
# What autocast computes in float32 whatever it is given, by the names of the kernels that run.
_STAY_IN_FLOAT32 = tuple(
    """
    _softmax _log_softmax native_layer_norm native_group_norm _fused_rms_norm nll_loss exp log pow sum rsqrt
    upsample mse_loss binary_cross_entropy linalg_vector_norm
    """.split()
)
Plan = tuple[str, str, list[Span]]  # a remedy's name, what to do, and the allocations after it


def _is_product(name: str) -> bool:
    return name in PRODUCTS or name.startswith(
        ("convolution", "_scaled_dot_product", "mkldnn_rnn", "_cudnn_rnn")
    )


class Remedies:
    def __init__(
        self, trace: Trace, spans: list[Span], optimizers: set[str], ranks: int, is_sharded: bool
    ) -> None:
        self._trace, self._spans = trace, spans
        self._optimizers, self._ranks, self._is_sharded = optimizers, ranks, is_sharded
        self._starts = [stage.began for stage in trace.stages]

    def ranked(self, card: Card, fits: bool, reserved: int) -> list[Remedy]:
        before = peak_of(self._spans)
        best: dict[str, Remedy] = {}
        planners = (
            self._checkpoint,
            self._autocast,
            self._lighten_optimizer,
            self._shard,
            self._chunk,
            self._tidy,
        )
        for name, advice, spans in (plan for planner in planners for plan in planner()):
            saving = before - peak_of(spans)
            if saving > _WORTHWHILE * before and (name not in best or saving > best[name].saving_bytes):
                best[name] = Remedy(name, advice, saving, fits or card.replay(spans).fits)
        if not (fits or card.settings.expandable_segments):
            growing = replace(card, settings=replace(card.settings, expandable_segments=True)).replay(
                self._spans
            )
            if growing.fits:
                advice = "Set PYTORCH_ALLOC_CONF=expandable_segments:True, so that free blocks can be joined."
                best["expandable"] = Remedy("expandable-segments", advice, reserved - growing.reserved, True)
        return sorted(best.values(), key=lambda remedy: -remedy.saving_bytes)

    def _stage_at(self, time: float) -> Stage:
        return self._trace.stages[max(bisect_right(self._starts, time - 0.5) - 1, 0)]

    def _resized(self, size_of: Callable[[Buffer], int]) -> list[Span]:
        return [span._replace(size=size_of(span.buffer)) for span in self._spans]

    @cached_property
    def _saved(self) -> set[Buffer]:
        """What the forward pass keeps for the backward pass."""
        made = (span.buffer for span in self._spans if span.buffer.stage.phase == "forward")
        return {each for each in made if each.role is None and self._stage_at(each.died).phase == "backward"}

    def _checkpoint(self) -> Iterator[Plan]:
        """A block's inner activations go when it returns, and come back when the backward pass reaches it."""
        if any(span.buffer.is_recomputed for span in self._spans):
            return
        for depth in (1, 2):
            inner: defaultdict[ModuleCall, list[Buffer]] = defaultdict(list)
            shared = {
                each.buffer
                for operation in self._trace.operations
                if operation.stage.phase == "forward"
                for each in operation.inputs
                if _block(each.buffer.call, depth) is not _block(operation.call, depth)
            }
            for buffer in self._saved - shared:
                if (block := _block(buffer.call, depth)) is not None:
                    inner[block].append(buffer)
            if len(inner) < 2:
                continue
            dropped = {buffer for buffers in inner.values() for buffer in buffers}
            spans = [span for span in self._spans if span.buffer not in dropped]
            for block, buffers in inner.items():
                again = min(buffer.died for buffer in buffers) - 0.5
                spans += [Span(each.born, block.ended + 0.5, each.size, each) for each in buffers]
                spans += [Span(again, each.died, each.size, each) for each in buffers]
            largest = max(inner, key=lambda block: (sum(each.size for each in inner[block]), -block.ended))
            advice = f"Run each block like {largest.name} through torch.utils.checkpoint."
            yield "checkpointing", f"{advice} A step then takes about a third longer.", spans

    def _autocast(self) -> Iterator[Plan]:
        """Follows autocast's policy through the recorded operators."""
        halved: set[Buffer] = set()
        needed_whole: set[Buffer] = set()
        cast: dict[tuple[Buffer, Stage], Span] = {}
        for operation in self._trace.operations:
            inputs = [each for each in operation.inputs if each.buffer.is_float32 and each.shape]
            if _is_product(operation.name) and operation.stage.phase != "evaluation":
                results = [each.buffer for each in operation.outputs if each.buffer.per_sample]
                for each in inputs:
                    if operation.stage.phase == "forward" and results and each.buffer not in halved:
                        span = Span(
                            results[0].born - 0.5,
                            FOR_EVER,
                            min(each.size, each.buffer.size) // 2,
                            each.buffer,
                        )
                        cast.setdefault((each.buffer, operation.stage), span)
                is_half = bool(inputs)
            else:
                if operation.name.startswith(_STAY_IN_FLOAT32) or operation.stage.phase == "backward":
                    needed_whole.update(each.buffer for each in inputs)
                values = [each.buffer for each in inputs if len(each.shape) > 1]
                is_half = (
                    bool(values)
                    and halved.issuperset(values)
                    and not operation.name.startswith(_STAY_IN_FLOAT32)
                )
            if is_half:
                halved.update(
                    each.buffer
                    for each in operation.outputs
                    if each.buffer.is_float32 and each.buffer.per_sample
                )
                halved.update(operation.workspaces)
        if not cast:
            return
        last_use = {
            (each.buffer, operation.stage.step): operation.outputs[0].buffer.born
            for operation in self._trace.operations
            if operation.stage.phase == "backward" and operation.outputs and _is_product(operation.name)
            for each in operation.inputs
        }
        copies = []
        for (buffer, stage), span in cast.items():
            died = buffer.died if buffer.per_sample else last_use.get((buffer, stage.step), span.born) + 0.25
            if buffer in needed_whole or not buffer.per_sample:
                copies.append(span._replace(died=max(died, span.born + 0.25)))
            else:  # only its copy is kept
                halved.add(buffer)
        spans = self._resized(lambda buffer: buffer.size // 2 if buffer in halved else buffer.size)
        advice = "Run the forward pass under torch.autocast, in bfloat16 or in float16 with a GradScaler."
        yield "mixed-precision", advice, spans + copies

    def _lighten_optimizer(self) -> Iterator[Plan]:
        def is_temporary(buffer: Buffer) -> bool:
            return (
                buffer.maker.startswith("_foreach_")
                and buffer.stage.phase == "update"
                and buffer.role is None
            )

        names = " and ".join(sorted(self._optimizers))
        option = "fused=True" if self._optimizers <= _FUSED else "foreach=False"
        advice = f"Pass {option} to {names}, which then needs no temporary for every weight at once."
        yield "fused-optimizer", advice, self._resized(lambda each: 0 if is_temporary(each) else each.size)
        if self._optimizers <= _WITH_8_BIT_STATE:

            def in_8_bits(buffer: Buffer) -> int:
                return (
                    buffer.size // width
                    if buffer.role == "optimizer_state"
                    else 0
                    if is_temporary(buffer)
                    else buffer.size
                )

            weights = [s.buffer for s in self._spans if s.buffer.role == "gradients"]
            width = 4 if any(each.is_float32 for each in weights) else 2
            advice = "Keep the optimizer's state in 8 bits, as bitsandbytes does. This changes the updates."
            yield "8-bit-optimizer", advice, self._resized(in_8_bits)

    def _shard(self) -> Iterator[Plan]:
        """Two blocks' weights are gathered at a time, and one's gradients."""
        if self._is_sharded:
            return
        ranks = self._ranks if self._ranks > 1 else _RANKS
        blocks: defaultdict[str | None, set[Buffer]] = defaultdict(set)
        for operation in self._trace.operations:
            if operation.stage.phase == "forward":
                block = _block(operation.call, 1)
                weights = (each.buffer for each in operation.inputs if each.buffer.role == "weights")
                blocks[block.name if block else None].update(weights)
        sizes = {name: sum(each.size for each in buffers) for name, buffers in blocks.items()}
        gathered = 2 * sizes.pop(None, 0) + 3 * max(sizes.values(), default=0)

        def shard(buffer: Buffer) -> int:
            is_split = (
                buffer.role is not None or buffer.source is Source.GRADIENT or buffer.stage.phase == "update"
            )
            return buffer.size // ranks if is_split else buffer.size

        passes = [s.began for s in self._trace.stages if s.phase == "forward"]
        ends = [s.began for s in self._trace.stages if s.phase in ("update", "between steps")]
        spans = self._resized(shard)
        for began in passes:
            ended = next((end for end in ends if end > began), FOR_EVER)
            spans.append(Span(began + 0.5, ended + 0.25, gathered, self._spans[0].buffer))
        advice = f"Shard weights, gradients and state over {ranks} GPUs, with fully_shard on each block."
        yield "sharding", advice, spans

    def _chunk(self) -> Iterator[Plan]:
        losses = (each for each in self._trace.operations if each.name == "_log_softmax" and each.outputs)
        classes = max((max(each.outputs[0].shape[-1:], default=0) for each in losses), default=0)
        if classes < _MANY_CLASSES:
            return
        logits = {
            each.buffer
            for operation in self._trace.operations
            for each in operation.outputs
            if each.shape[-1:] == (classes,) and each.buffer.per_sample
        }
        advice = f"Compute the {classes:,} logits and their loss in {_CHUNKS} checkpointed chunks of tokens."
        yield (
            "chunked-logits",
            advice,
            self._resized(lambda each: each.size // (_CHUNKS if each in logits else 1)),
        )

    def _tidy(self) -> Iterator[Plan]:
        """What one step leaves behind, and the next one frees only once its own forward pass is under way."""

        def freed_sooner(is_meant: Callable[[Buffer], bool]) -> list[Span]:
            spans = []
            for span in self._spans:
                stage = self._stage_at(span.died)
                is_left = (
                    stage.phase == "forward" and span.died != FOR_EVER and stage.step > span.buffer.stage.step
                )
                spans.append(
                    span._replace(died=stage.began + 0.5) if is_left and is_meant(span.buffer) else span
                )
            return spans

        advice = "Call zero_grad() before the forward pass, not after it."
        yield "early-zero-grad", advice, freed_sooner(lambda buffer: buffer.role == "gradients")
        advice = "Delete the model's output at the end of each step: it lives through the next forward pass."
        yield (
            "free-outputs",
            advice,
            freed_sooner(lambda buffer: buffer.per_sample and buffer.call is not None),
        )


def _block(call: ModuleCall | None, depth: int) -> ModuleCall | None:
    """The enclosing module that is this many numbered containers deep, or as deep as there is."""
    numbered = []
    while call is not None:
        if call.name.rpartition(".")[2].isdigit():
            numbered.append(call)
        call = call.outer
    return numbered[-min(depth, len(numbered))] if numbered else None
