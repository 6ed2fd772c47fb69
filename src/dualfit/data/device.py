"""A dense design whose Gram matrices, which are most of the work, are multiplied on a GPU."""

import numpy as np

from dualfit.data.dense import LARGEST_BLOCK_VALUES, DenseMatrix
from dualfit.runtime.arrays import Array
from dualfit.runtime.device import cuda


class DeviceMatrix(DenseMatrix):
    def _height(self, width: int) -> int:
        """A transfer should be worth its latency."""
        is_gram = width >= self.n_columns
        return max(super()._height(width), is_gram * LARGEST_BLOCK_VALUES // width)

    def _block_gram(self, Z: Array, dtype: type) -> Array:
        device = cuda()
        device.require(np.dtype(dtype).itemsize * (Z.size + Z.shape[1] ** 2), "The Gram matrix")
        block = device.put(Z.astype(dtype, copy=False))
        return device.get(block.T @ block)
