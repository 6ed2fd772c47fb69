"""A GPU, through CuPy. Code that uses it keeps to the array API standard."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.extras import extra

TILE_SHARE, TILE_COPIES = 0.5, 4  # of the free memory; and the temporaries of a tile's size
MOST_TILE_VALUES, LEAST_TILE_VALUES = 2**27, 2**12


class DeviceError(OSError):
    """There is no GPU that can be used."""


@dataclass(frozen=True)
class Device:
    xp: Any

    def free_bytes(self) -> int:
        """CuPy keeps freed memory in a pool, which the driver counts as used."""
        return int(
            self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()
        )

    def require(self, size: float, purpose: str) -> None:
        if size > (free := self.free_bytes()):
            raise MemoryError(
                f"{purpose} needs {size / 1e9:.2g} GB on the GPU, but only {free / 1e9:.2g} GB is "
                "free. Use fewer rows, or device='cpu'."
            )

    def tile_values(self) -> int:
        self.require(8 * TILE_COPIES * LEAST_TILE_VALUES / TILE_SHARE, "One tile of the kernel")
        return min(int(TILE_SHARE * self.free_bytes() / (8 * TILE_COPIES)), MOST_TILE_VALUES)

    def put(self, array: Array) -> Any:
        return self.xp.asarray(array)

    def get(self, array: Any) -> Array:
        return np.asarray(self.xp.asnumpy(array))


def cuda() -> Device:
    cupy = extra("cupy", "cuda")
    try:
        reason = "" if cupy.cuda.runtime.getDeviceCount() else "it sees none"
    except RuntimeError as error:
        reason = str(error)
    if reason:
        raise DeviceError(f"device='cuda' needs a GPU, but CuPy finds none: {reason}. Use 'cpu'.")
    return Device(cupy)


def cuda_if_present() -> Device | None:
    try:
        return cuda()
    except (ImportError, DeviceError):
        return None


def on_host(values: Any) -> Any:
    """A CuPy array as a NumPy one. Anything else stays as it is."""
    return values.get() if type(values).__module__.startswith("cupy") else values
