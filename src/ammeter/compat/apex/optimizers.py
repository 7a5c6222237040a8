"""`apex.optimizers`: torch's own, with Apex's arguments and defaults."""

from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from ammeter.compat.apex.replacements import refuse_other_names

__all__ = ["FusedAdam", "FusedSGD"]
__getattr__ = refuse_other_names("apex.optimizers")

# So many steps that Adam's bias corrections are exactly 1.
_LONG_AGO = 2.0**23


class FusedAdam(torch.optim.Adam):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        capturable: bool = False,
        master_weights: bool = False,
        set_grad_none: bool = True,
    ) -> None:
        if amsgrad:
            raise RuntimeError("FusedAdam has no AMSGrad; use torch.optim.AdamW(amsgrad=True, fused=True)")
        if master_weights:
            raise RuntimeError("FusedAdam(master_weights=True) is not provided; use ammeter.Stepper")
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            capturable=capturable,
            fused=True,
            decoupled_weight_decay=adam_w_mode,
        )
        self.set_grad_none = set_grad_none
        if not bias_correction:
            self.register_step_pre_hook(_start_without_bias_correction)

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        super().zero_grad(getattr(self, "set_grad_none", True) if set_to_none is None else set_to_none)


def _start_without_bias_correction(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None and not optimizer.state[parameter]:
                optimizer.state[parameter].update(
                    step=torch.full((), _LONG_AGO, dtype=torch.float32, device=parameter.device),
                    exp_avg=torch.zeros_like(parameter),
                    exp_avg_sq=torch.zeros_like(parameter),
                )


class FusedSGD(torch.optim.SGD):
    """Uses the multi-tensor kernels: torch's fused one fails when a parameter's first gradient comes late."""

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        wd_after_momentum: bool = False,
        materialize_master_grads: bool = True,
        set_grad_none: bool = False,
    ) -> None:
        if wd_after_momentum:
            raise RuntimeError("FusedSGD(wd_after_momentum=True) is not provided; use timm.optim.SGDW")
        super().__init__(params, lr, momentum, dampening, weight_decay, nesterov, foreach=True)
        self.set_grad_none = set_grad_none

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        super().zero_grad(getattr(self, "set_grad_none", False) if set_to_none is None else set_to_none)
