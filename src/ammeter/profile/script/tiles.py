"""How much of a GPU a matrix product can use, when each multiprocessor takes one tile of the result."""

from itertools import product as pairs
from math import ceil

from ammeter.hardware.gpus import Gpu
from ammeter.profile.products import Product

TILE_SIDES = (128, 64, 32)
SHORTEST_SPLIT = 1024  # a shorter piece of the inner size would not pay for adding up the pieces


def usable_share(product: Product, gpu: Gpu) -> float:
    """Of the GPU's arithmetic, with the best tile. It is near 1 for a large product."""
    if product.kind != "matmul" or min(product.result[1:]) == 1:  # a vector's product has its own kernels
        return 1.0
    return max(_share_with(height, width, product, gpu) for height, width in pairs(TILE_SIDES, repeat=2))


def _share_with(height: int, width: int, product: Product, gpu: Gpu) -> float:
    count, rows, columns = product.result
    results = count * rows * columns
    tiles = count * ceil(rows / height) * ceil(columns / width)
    inner = product.flops // (2 * results)
    splits = max(1, min(gpu.multiprocessors // tiles, inner // SHORTEST_SPLIT))
    waves = ceil(tiles * splits / gpu.multiprocessors)
    filled = results * splits / (waves * gpu.multiprocessors * height * width)
    # A smaller tile does less arithmetic with each value that it loads, and waits for its loads.
    reuse = 2 * height * width / (height + width) / max(TILE_SIDES)
    return filled * reuse
