"""What a kernel's name says about it. This is inference: a trace holds no hardware counters."""

import re
from functools import lru_cache

from ammeter.profile.products import BYTES
from ammeter.profile.workload import Kind


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_TENSOR_CORE = _any_of(
    "tensorop|wmma|gmma|hmma|[hs]884|[hs]1688|16816|xmma",
    "nvjet|flash_(fwd|bwd)|fmhaSm100|^bmm_.*sm100|fmha_cutlass._b?f16",  # made for them
)
_SCALAR_INSTRUCTIONS = _any_of("ffma|simt")
_PLAIN_MATRIX = _any_of(
    "ffma|simt|(?<![a-z])[sdhcz]gemm|[sdh]cudnn|gemv|gemmk1|gemmSN|dot_kernel",
    "[dw]grad(2d)?_(engine|alg|c1_k1|grouped|shmem)|winograd|convolve|conv2d_(c1_k1|grouped)|conv_depthwise",
    "fft2d|fft1d|pointwise_mult_and_sum",
)
_LOOKS_LIKE_MATRIX = _any_of(
    "(?<!fb)gemm|matmul|(?<![a-z])(b?mm|addmm|conv(olution|[123]d)?|fprop|[dw]grad)(?![a-z])",
    "fmha|sdpa|attention|(?<![a-z])attn|triton_tem",
)
_HELPER = _any_of(
    "at::native::|^triton_(poi|red|per)|reduce(?!d)|offsets|im2col|col2im|padding|transform|scale(Packed)?Tensor",
    "scal_kernel|epilogue|memset|flip_filter|init_device_workspace|op_generic_tensor",
    "compute_dot_do_o|convert_dq|philox|precompute_indices",
)
_LAYOUT = _any_of("n[cd]+hw(To|2)(Folded)?n[d]?hwc|n[d]?hwc(To|2)n[cd]+hw")
_COMMUNICATION = _any_of(
    "[nr]ccl|nvshmem|cross_device_reduce|(?<![a-z])(all_?reduce|all_?gather|reduce_?scatter|all_?to_?all)"
)
_PRECISIONS = {
    "fp8": _any_of("e4m3|e5m2|e2m1|float8|nvjet_[qr]"),
    "bf16": _any_of("bf16|bfloat16|nvjet_t"),
    "fp16": _any_of("fp?16|half|(?<![a-z])h(884|1688|16816|gemm|cudnn)|nvjet_h"),
    "tf32": _any_of("tf32|tensorop_s1688|nvjet_s"),
    "fp64": _any_of("(?<![a-z])dgemm|f64|<double"),
    "fp32": _any_of("float|f32|sgemm|scudnn"),
}
_ALIGNMENT = re.compile(r"align(\d{1,2})(?!\d)")


@lru_cache(2**14)
def kind_of(name: str, in_product: bool = False) -> Kind:
    """`in_product` says that a matrix product or a convolution launched the kernel."""
    if _TENSOR_CORE.search(name) and not _SCALAR_INSTRUCTIONS.search(name):
        return Kind.TENSOR_CORE
    # Template and function arguments name types, such as a GEMM's parameters, that the kernel only handles.
    function = re.split(r"[<(]", name.replace("(anonymous namespace)", ""), maxsplit=1)[0]
    if _COMMUNICATION.search(function):
        return Kind.COMMUNICATION
    if _LAYOUT.search(name):
        return Kind.LAYOUT
    if _PLAIN_MATRIX.search(name):
        return Kind.PLAIN_MATRIX
    if (in_product or _LOOKS_LIKE_MATRIX.search(function)) and not _HELPER.search(name):
        return Kind.UNKNOWN_MATRIX
    return Kind.OTHER


@lru_cache(2**14)
def precision_in(name: str) -> str | None:
    return next((precision for precision, pattern in _PRECISIONS.items() if pattern.search(name)), None)


def is_for_misaligned_sizes(name: str, precision: str | None) -> bool:
    """Whether it loads under 16 bytes at a time, or pads a convolution's channels."""
    match = _ALIGNMENT.search(name)
    return int(match[1]) * BYTES[precision] < 16 if match and precision else "AddPadding" in name
