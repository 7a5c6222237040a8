"""`apex.normalization`."""

from torch import nn

from ammeter.compat.apex.replacements import refuse_other_names

__all__ = ["FusedLayerNorm"]
__getattr__ = refuse_other_names("apex.normalization")


class FusedLayerNorm(nn.LayerNorm):
    def __init__(
        self,
        normalized_shape: int | list[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine)
