"""How much memory a fit may take."""

from pathlib import Path

ALWAYS_AFFORDABLE = 2**28  # asking the system costs more than a small fit does
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    import psutil

    available = int(psutil.virtual_memory().available)
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdecimal():
            available = min(available, int(limit) - psutil.Process().memory_info().rss)
    return available


def affordable(wanted: float, share: float = 0.5) -> float:
    """`wanted` bytes, or that `share` of the available memory if it is less."""
    if wanted <= ALWAYS_AFFORDABLE:
        return wanted
    return min(wanted, max(share * available_bytes(), ALWAYS_AFFORDABLE))


def fits(wanted: float) -> bool:
    return affordable(wanted, 0.8) == wanted


def require(wanted: float, purpose: str, advice: str) -> None:
    """Refuse before allocating, since the system would kill the process without a word."""
    if not fits(wanted):
        raise MemoryError(
            f"{purpose} needs {wanted / 1e9:.1f} GB, but only "
            f"{available_bytes() / 1e9:.1f} GB is available. {advice}"
        )
