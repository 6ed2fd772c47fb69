"""A dense data matrix whose Gram matrices, which are most of the work, are multiplied on a GPU."""

import numpy as np

from dualfit.data.dense import LARGEST_BLOCK_VALUES, DenseMatrix
from dualfit.runtime.arrays import Array
from dualfit.runtime.device import cuda


class DeviceMatrix(DenseMatrix):
    """Each block is sent to the device, and its Gram matrix comes back."""

    def _gram_height(self, width: int) -> int:
        """Return a height at which a transfer is worth its latency."""
        return max(self._height(width), LARGEST_BLOCK_VALUES // width)

    def _block_gram(self, Z: Array, dtype: type) -> Array:
        device = cuda()
        device.require(np.dtype(dtype).itemsize * (Z.size + Z.shape[1] ** 2), "The Gram matrix")
        block = device.put(Z.astype(dtype, copy=False))
        return device.get(block.T @ block)
