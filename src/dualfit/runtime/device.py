"""A GPU, through CuPy. Code that uses it keeps to the array API standard."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from dualfit.runtime.arrays import Array

Result = TypeVar("Result")
DeviceArray: TypeAlias = Any  # an array of CuPy's, which has no type stubs

TILE_SHARE = 0.5  # of the free memory, since other programs may use the GPU too
TILE_COPIES = 4  # arrays of a tile's size that exist at one time
MOST_TILE_VALUES = 2**27  # a gibibyte keeps any GPU busy
LEAST_TILE_VALUES = 2**12  # on smaller tiles, a fit would do little but launch kernels
ADVICE = (
    'In dualfit\'s folder, run pip install ".[cuda12]" or ".[cuda13]", for the CUDA that '
    "nvidia-smi shows."
)

_users_device: ContextVar[int | None] = ContextVar("users_device", default=None)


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
    """Return this thread's GPU, or say what is missing."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise ImportError(
            f"device='cuda' needs CuPy, which cannot be imported. {ADVICE}"
        ) from error
    try:
        reason = "" if cupy.cuda.runtime.getDeviceCount() else "it sees none"
    except RuntimeError as error:
        reason = str(error)
    if reason:
        raise DeviceError(f"device='cuda' needs a GPU, but CuPy finds none: {reason}. Use 'cpu'.")
    require_libraries(cupy)
    return Device(cupy)


def require_libraries(cupy: ModuleType) -> None:
    """CuPy's own wheel lacks CUDA's libraries, and loads the compiler only on first use."""
    try:
        cupy.cuda.nvrtc.getVersion()
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"CuPy cannot load CUDA's libraries: {str(error).partition(':')[0]}. {ADVICE}"
        ) from None


@contextlib.contextmanager
def on_users_device(device: str) -> Iterator[None]:
    """Within the block, work that goes to other threads stays on this thread's current GPU."""
    present = cuda_if_present() if device == "cuda" else None
    token = _users_device.set(None if present is None else present.xp.cuda.runtime.getDevice())
    try:
        yield
    finally:
        _users_device.reset(token)


def carried(work: Callable[[], Result]) -> Callable[[], Result]:
    """Prepare `work` for another thread. CuPy's current device is per thread, and starts as 0."""
    if (number := _users_device.get()) is None:
        return work

    def on_that_device() -> Result:
        with cuda().xp.cuda.Device(number), on_users_device("cuda"):
            return work()

    return on_that_device


def cuda_if_present() -> Device | None:
    try:
        return cuda()
    except (ImportError, DeviceError):
        return None


def on_host(values: Any) -> Any:
    """Turn a CuPy array into a NumPy one. Anything else stays as it is."""
    return values.get() if type(values).__module__.startswith("cupy") else values
