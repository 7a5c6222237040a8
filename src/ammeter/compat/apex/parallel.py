"""`apex.parallel`: torch's own modules, with Apex's arguments."""

import inspect
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ammeter.base.torch_private.training import set_reduces_gradients
from ammeter.compat.apex.replacements import refuse_other_names
from ammeter.train.ranks import Group

__all__ = ["DistributedDataParallel", "SyncBatchNorm", "convert_syncbn_model"]
__getattr__ = refuse_other_names("apex.parallel")

_TORCH_ARGUMENTS = inspect.signature(nn.parallel.DistributedDataParallel.__init__).parameters
_BUFFER_SWITCH = "forward_sync_buffers" if "forward_sync_buffers" in _TORCH_ARGUMENTS else "broadcast_buffers"


class DistributedDataParallel(nn.parallel.DistributedDataParallel):
    """As in Apex, the forward pass neither moves inputs nor broadcasts buffers.

    The arguments that only tuned Apex's speed are accepted and ignored.
    """

    def __init__(
        self,
        module: nn.Module,
        message_size: int = 10**7,
        delay_allreduce: bool = False,
        shared_param: object = None,
        allreduce_trigger_params: object = None,
        retain_allreduce_buffers: bool = False,
        allreduce_always_fp32: bool = False,
        num_allreduce_streams: int = 1,
        allreduce_communicators: object = None,
        gradient_average: bool = True,
        gradient_predivide_factor: float = 1.0,
        prof: bool = False,
    ) -> None:
        if retain_allreduce_buffers:
            raise RuntimeError("retain_allreduce_buffers is not provided; read each parameter's .grad")
        # Scripts delayed the reduction in order to leave parameters unused, or to share them.
        options: dict[str, Any] = {
            _BUFFER_SWITCH: False,
            "find_unused_parameters": bool(delay_allreduce or shared_param),
        }
        super().__init__(module, bucket_cap_mb=max(1, 4 * int(message_size) // 2**20), **options)
        if allreduce_always_fp32 or not gradient_average:
            divisor = dist.get_world_size() if gradient_average else gradient_predivide_factor
            self.register_comm_hook((divisor, allreduce_always_fp32), _reduce)

    def enable_allreduce(self) -> None:
        set_reduces_gradients(self, True)

    def disable_allreduce(self) -> None:
        set_reduces_gradients(self, False)


def _reduce(state: tuple[float, bool], bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    divisor, in_fp32 = state
    gradients = bucket.buffer()
    total = (gradients.float() if in_fp32 else gradients) / divisor
    dist.all_reduce(total)
    done: torch.futures.Future[Tensor] = torch.futures.Future()
    done.set_result(gradients.copy_(total))
    return done


class SyncBatchNorm(nn.SyncBatchNorm):
    channel_last = False
    fuse_relu = False

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Group = None,
        channel_last: bool = False,
        fuse_relu: bool = False,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, process_group)
        self.channel_last, self.fuse_relu = channel_last, fuse_relu

    def forward(self, input: Tensor, z: Tensor | None = None) -> Tensor:
        """With `channel_last`, channels are the input's last dimension. `z` is added before the ReLU."""
        output = super().forward(input.movedim(-1, 1) if self.channel_last else input)
        output = output.movedim(1, -1) if self.channel_last else output
        output = output if z is None else output + z
        return output.relu() if self.fuse_relu else output


def convert_syncbn_model(
    module: nn.Module, process_group: Group = None, channel_last: bool = False
) -> nn.Module:
    converted: nn.Module = nn.SyncBatchNorm.convert_sync_batchnorm(module, process_group)
    for layer in converted.modules():
        if type(layer) is nn.SyncBatchNorm:
            layer.__class__ = SyncBatchNorm
            vars(layer)["channel_last"] = channel_last
    return converted
