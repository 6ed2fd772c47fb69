"""A GPU, through CuPy. Code that uses it keeps to the array API standard."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.extras import extra

DeviceArray: TypeAlias = Any  # an array of CuPy's, which has no type stubs

TILE_SHARE = 0.5  # of the free memory, since other programs may use the GPU too
TILE_COPIES = 4  # arrays of a tile's size that exist at one time
MOST_TILE_VALUES = 2**27  # a gibibyte keeps any GPU busy
LEAST_TILE_VALUES = 2**12  # on smaller tiles, a fit would do little but launch kernels


class DeviceError(OSError):
    """There is no GPU that can be used."""


@dataclass(frozen=True)
class Device:
    xp: ModuleType

    def free_bytes(self) -> int:
        """Count the free memory, with that in CuPy's pool, which the driver counts as used."""
        free, _total = self.xp.cuda.runtime.memGetInfo()
        return int(free + self.xp.get_default_memory_pool().free_bytes())

    def require(self, size: float, purpose: str) -> None:
        if size > (free := self.free_bytes()):
            raise MemoryError(
                f"{purpose} needs {size / 1e9:.2g} GB on the GPU, but only {free / 1e9:.2g} GB is "
                "free. Use fewer rows, or device='cpu'."
            )

    def tile_values(self) -> int:
        """Return the number of kernel values to compute at one time."""
        self.require(8 * TILE_COPIES * LEAST_TILE_VALUES / TILE_SHARE, "One tile of the kernel")
        return min(int(TILE_SHARE * self.free_bytes() / (8 * TILE_COPIES)), MOST_TILE_VALUES)

    def put(self, array: Array) -> DeviceArray:
        return self.xp.asarray(array)

    def get(self, array: DeviceArray) -> Array:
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
    """Turn a CuPy array into a NumPy one. Anything else stays as it is."""
    return values.get() if type(values).__module__.startswith("cupy") else values
