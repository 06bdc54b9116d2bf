"""Real outcomes pooled into cells, each with the sufficient statistics of a normal."""

import torch
from torch import Tensor


def pool_moments(cell: Tensor, total: Tensor, count: Tensor, cells: int) -> Tensor:
    """[cells, 4] each cell's pulls, rows, mean and centred squares, from rows that each sum `count` pulls.

    A row is one observation of the mean, whatever its count: only differences between rows show the noise.
    """

    def add(values: Tensor) -> Tensor:
        return values.new_zeros(cells).index_add_(0, cell, values)

    pulls = add(count)
    mean = add(total) / pulls.clamp(min=1)
    squares = add(count * (total / count.clamp(min=1) - mean[cell]) ** 2)
    return torch.stack([pulls, add((count > 0).to(total.dtype)), mean, squares], -1)
