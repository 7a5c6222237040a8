"""What to use in place of each part of Apex that is not provided."""

from collections.abc import Callable
from typing import NoReturn

_STEPPER = "ammeter.Stepper"
_MASTERS = "ammeter.Stepper, which keeps float32 master weights for a model cast to half"
_CLIP = "torch.nn.utils.clip_grad_norm_"

REPLACEMENTS = {
    "RNN": "torch.nn.LSTM or torch.nn.GRU",
    "contrib": "torch's own operators, or install NVIDIA's Apex, which still has most of apex.contrib",
    "fused_dense": "torch.nn.Linear under torch.compile",
    "mlp": "torch.nn.Sequential under torch.compile",
    "multi_tensor_apply": "the foreach=True or fused=True option of torch's optimizers",
    "pyprof": "`ammeter profile` or torch.profiler",
    "reparameterization": "torch.nn.utils.parametrizations.weight_norm",
    "transformer": "torch.distributed.tensor.parallel and torch.distributed.pipelining",
    "_amp_state": "amp.state_dict()",
    "lists": "ammeter.keep_fp32 or amp.register_float_function",
    "scaler": _STEPPER,
    "loss_scaler": _STEPPER,
    "LossScaler": _STEPPER,
    "DynamicLossScaler": _STEPPER,
    "FP16Model": _MASTERS,
    "FP16_Optimizer": "apex.fp16_utils.FP16_Optimizer",
    "BN_convert_float": "apex.fp16_utils.network_to_half",
    "convert_module": "apex.fp16_utils.network_to_half",
    "convert_network": "apex.fp16_utils.network_to_half",
    "prep_param_lists": _MASTERS,
    "model_grads_to_master_grads": _MASTERS,
    "master_params_to_model_params": _MASTERS,
    "clip_grad_norm": _CLIP,
    "clip_grad": _CLIP,
    "to_python_float": "tensor.item()",
    "FusedAdagrad": "torch.optim.Adagrad",
    "FusedLAMB": "timm.optim.Lamb",
    "FusedMixedPrecisionLamb": "timm.optim.Lamb",
    "fused_lamb": "timm.optim.Lamb",
    "FusedNovoGrad": "timm.optim.NvNovoGrad",
    "FusedRMSNorm": "torch.nn.RMSNorm",
    "MixedFusedRMSNorm": "torch.nn.RMSNorm",
    "MixedFusedLayerNorm": "torch.nn.LayerNorm",
    "FusedLayerNormFunction": "torch.nn.functional.layer_norm",
    "FusedLayerNormAffineFunction": "torch.nn.functional.layer_norm",
    "fused_layer_norm_affine": "torch.nn.functional.layer_norm",
    "LARC": "timm.optim.Lars(trust_clip=True)",
    "Reducer": "torch.nn.parallel.DistributedDataParallel",
    "ReduceOp": "torch.distributed.ReduceOp",
    "create_syncbn_process_group": "torch.distributed.new_subgroups",
    "multiproc": "torchrun",
}


def _message(path: str) -> str:
    known = [REPLACEMENTS[part] for part in path.split(".") if part in REPLACEMENTS]
    advice = known[-1] if known else "ammeter.Stepper and torch's own modules; docs/apex.md maps each call"
    return f"ammeter's stand-in for Apex has no {path}; use {advice}"


def missing_module(path: str) -> ImportError:
    # Without `name=`, or `from apex import x` would swallow this error for a bare "cannot import name".
    return ModuleNotFoundError(_message(path))


def missing_name(module: str, name: str) -> Exception:
    """`from module import name` shows only an ImportError's text, but `hasattr` expects an AttributeError."""
    return (ImportError if name in REPLACEMENTS else AttributeError)(_message(f"{module}.{name}"))


def refuse_other_names(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`."""

    def refuse(name: str) -> NoReturn:
        raise missing_name(module, name)

    return refuse
