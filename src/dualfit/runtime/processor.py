"""The processor that Numba compiles for, and the level of shipped code that it can run."""

import platform
from functools import cache

from llvmlite import binding
from numba.core import config

_V2 = ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")
#: The features that each level needs, from the best level down. x86's are those of its psABI.
LEVELS = {"x86-64-v4": _V4, "x86-64-v3": _V3, "aarch64": ()}


def _is_arm() -> bool:
    return platform.machine().lower() in ("aarch64", "arm64")


def platform_levels() -> list[str]:
    """List the levels that a wheel for this platform carries."""
    if platform.machine().lower() in ("x86_64", "amd64"):
        return ["x86-64-v4", "x86-64-v3"]
    return ["aarch64"] if _is_arm() else []


def settings_for(level: str) -> dict[str, str]:
    """Return the environment in which Numba compiles for this level, and for nothing more."""
    features = ",".join(f"+{feature}" for feature in LEVELS[level])
    return {
        "NUMBA_CPU_NAME": "generic" if level == "aarch64" else level,
        "NUMBA_CPU_FEATURES": features,
    }


@cache
def features() -> frozenset[str]:
    """Return the features that compiled code may use, within the user's settings for Numba."""
    text = config.CPU_FEATURES
    if text is None:
        try:
            text = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM does not know this platform's
            text = ""
    present = {feature[1:] for feature in text.split(",") if feature.startswith("+")}
    if config.CPU_FEATURES is None and not config.ENABLE_AVX:
        return frozenset(feature for feature in present if not feature.startswith("avx"))
    return frozenset(present)


@cache
def level() -> str | None:
    """Return the best level that this processor can run, if there is one."""
    return next((name for name in platform_levels() if features() >= set(LEVELS[name])), None)


@cache
def identity() -> str:
    """Describe the processor exactly, for code that is compiled on demand."""
    return " ".join([config.CPU_NAME or binding.get_host_cpu_name(), *sorted(features())])
