"""How much memory a fit may take."""

import math
import sys
import time

from dualfit.runtime import cgroups

NEGLIGIBLE_BYTES = 2**22  # half a thread's stack: a process that lacks this fails in any case
USABLE_SHARE = 0.8  # of the available memory, since estimates of need leave out small arrays
# A reading costs as much as a tiny fit. So it is reused for the time in which a tenth of what
# it found could be filled, at 10 GB a second.
REUSE_SECONDS_PER_BYTE = 0.1 / 10e9


class _PhysicalMemory:
    """What the machine and the control groups have left. Cached and mapped files count as free."""

    def __init__(self) -> None:
        self._headroom = 0.0
        self._expiry = -math.inf

    def headroom(self) -> float:
        if (now := time.monotonic()) >= self._expiry:
            import psutil

            self._headroom = min(psutil.virtual_memory().available, cgroups.headroom())
            self._expiry = now + self._headroom * REUSE_SECONDS_PER_BYTE
        return self._headroom


_physical_memory = _PhysicalMemory()


def _address_headroom() -> float:
    """Return what `ulimit -v` and `ulimit -d` leave. They count untouched memory too."""
    headroom = math.inf
    if sys.platform != "win32":
        import resource

        for kind, field in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            limit, _ = resource.getrlimit(kind)
            if limit != resource.RLIM_INFINITY:
                import psutil

                used = getattr(psutil.Process().memory_info(), field, 0)
                headroom = min(headroom, limit - used)
    return headroom


def available_bytes() -> int:
    return int(max(min(_physical_memory.headroom(), _address_headroom()), 0))


def affordable(wanted: float, share: float = 0.5) -> float:
    """Return `wanted` bytes, or that `share` of the available memory if it is less."""
    if wanted <= NEGLIGIBLE_BYTES:
        return wanted
    return min(wanted, max(share * available_bytes(), NEGLIGIBLE_BYTES))


def fits(wanted: float) -> bool:
    return affordable(wanted, USABLE_SHARE) == wanted


def require(wanted: float, purpose: str, advice: str) -> None:
    """Refuse before allocating, since the system would kill the process without a word."""
    if not fits(wanted):
        raise MemoryError(
            f"{purpose} needs {_amount(wanted)}, but only {_amount(available_bytes())} is "
            f"available. {advice}"
        )


def _amount(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e8 else f"{size / 1e6:.0f} MB"
