"""Arguments for every operator that CUDA autocast acts on. `T` is a float tensor, `Index` an integer one."""

from typing import NamedTuple


class T:
    def __init__(self, *shape):
        self.shape = shape


class Index(NamedTuple):
    shape: tuple[int, ...]
    value: int = 0


M, V, B = T(4, 4), T(4), T(4, 4, 4)
IMAGE = {n: T(2, 2, *[4] * n) for n in (1, 2, 3)}
KERNEL = {n: T(2, 2, *[1] * n) for n in (1, 2, 3)}
CONVOLUTION = (IMAGE[2], KERNEL[2], T(2), [1, 1], [0, 0], [1, 1], False, [0, 0], 1)
HEADS = T(1, 2, 4, 8)
UNARY = (
    "acos asin cosh erfinv exp expm1 log log10 log1p log2 reciprocal rsqrt sinh tan softplus pdist prod sum"
)
BINARY = (
    "atan2 binary_cross_entropy_with_logits cdist cosine_similarity dist huber_loss kl_div l1_loss matmul mm"
)

SAMPLES = {
    **dict.fromkeys([*UNARY.split(), "linalg_vector_norm", "norm.Scalar", "nuclear_norm"], (M,)),
    **dict.fromkeys(["linalg_matrix_norm.str_ord", "linalg_matrix_sqrth"], (M,)),
    **dict.fromkeys([*BINARY.split(), "mse_loss", "smooth_l1_loss", "soft_margin_loss"], (M, M)),
    **dict.fromkeys(["pow.Tensor_Tensor", "linalg_vecdot", "hinge_embedding_loss"], (M, M)),
    **dict.fromkeys(["addcdiv", "addcmul", "addmm", "triplet_margin_loss", "margin_ranking_loss"], (M, M, M)),
    **dict.fromkeys(["cumprod", "cumsum", "prod.dim_int", "softmax.int", "log_softmax.int"], (M, 1)),
    **dict.fromkeys(["sum.dim_IntList", "logsumexp", "frobenius_norm.dim"], (M, [1])),
    **dict.fromkeys(["linalg_matrix_norm", "pow.Tensor_Scalar", "group_norm"], (M, 1)),
    **dict.fromkeys(["dot", "vdot"], (V, V)),
    **dict.fromkeys(["nll_loss", "multi_margin_loss"], (M, Index((4,)))),
    **dict.fromkeys(["rnn_relu_cell", "rnn_tanh_cell"], (M, M, M, M)),
    **dict.fromkeys(["chain_matmul", "linalg_multi_dot"], ([M, M, M],)),
    **{f"conv{n}d": (IMAGE[n], KERNEL[n], T(2)) for n in (1, 2, 3)},
    **{f"conv_transpose{n}d{'.input' * (n > 1)}": (IMAGE[n], KERNEL[n]) for n in (1, 2, 3)},
    **{f"upsample_nearest{n}d": (IMAGE[n], [8] * n) for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": (IMAGE[n], [8] * n) for n in (1, 2, 3)},
    **dict.fromkeys(["upsample_bilinear2d", "_upsample_bilinear2d_aa"], (IMAGE[2], [8, 8], False)),
    **dict.fromkeys(["upsample_bicubic2d", "_upsample_bicubic2d_aa"], (IMAGE[2], [8, 8], False)),
    "upsample_linear1d": (IMAGE[1], [8], False),
    "upsample_trilinear3d": (IMAGE[3], [8, 8, 8], False),
    "convolution": CONVOLUTION,
    "_convolution": (*CONVOLUTION, False, False, True, True),
    "_convolution.deprecated": (*CONVOLUTION, False, False, True),
    "conv_tbc": (B, T(1, 4, 4), V),
    "addbmm": (M, B, B),
    "addmv": (V, M, V),
    "addr": (M, V, V),
    "baddbmm": (B, B, B),
    "bmm": (B, B),
    "bilinear": (M, M, B),
    "cosine_embedding_loss": (M, M, V),
    "cross": (T(3), T(3), 0),
    "einsum": ("ij,jk->ik", [M, M]),
    "grid_sampler": (IMAGE[2], T(2, 3, 3, 2), 0, 1, False),
    "gru_cell": (M, M, T(12, 4), T(12, 4)),
    "lstm_cell": (M, [M, M], T(16, 4), T(16, 4), T(16), T(16)),
    "index_put": (M, [Index((4,))], M),
    "layer_norm": (M, [4], V, V),
    "native_layer_norm": (M, [4], V, V, 1e-5),
    "rms_norm": (M, [4], V),
    "linear": (M, M, V),
    "multilabel_margin_loss": (M, Index((4, 4))),
    "mv": (M, V),
    "nll_loss2d": (IMAGE[2], Index((2, 4, 4))),
    "norm.ScalarOpt_dim": (M, 2, [1]),
    "nuclear_norm.dim": (M, [0, 1]),
    "poisson_nll_loss": (M, M, True, False, 1e-8, 1),
    "pow.Scalar": (2, M),
    "prelu": (M, T(1)),
    "renorm": (M, 2, 0, 1.0),
    "scaled_dot_product_attention": (HEADS, HEADS, HEADS),
    "scatter_add": (M, 0, Index((4, 4)), M),
    "tensordot": (M, M, [1], [0]),
    "binary_cross_entropy": (M, M),
}

# CPU autocast acts on these, and CUDA's does not.
LEFT_ALONE = {
    "avg_pool3d": (IMAGE[3], [2, 2, 2]),
    "max_pool3d": (IMAGE[3], [2, 2, 2]),
    "cat": ([M, M],),
    "stack": ([M, M],),
    "cross_entropy_loss": (M, Index((4,))),
    "reflection_pad1d": (IMAGE[1], [1, 1]),
    "replication_pad2d": (IMAGE[2], [1, 1, 1, 1]),
    "trace": (M,),
    "mean": (M,),
}

# No CPU kernel: torch calls these only for real CUDA tensors.
GPU_ONLY = {
    "_cudnn_rnn",
    "_scaled_dot_product_flash_attention",
    "_thnn_fused_gru_cell",
    "_thnn_fused_lstm_cell",
    "cudnn_convolution",
    "cudnn_convolution_transpose",
}
