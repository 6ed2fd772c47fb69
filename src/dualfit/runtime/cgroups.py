"""The memory that Linux's control groups, of version 1 or 2, still allow this process."""

import math
import re
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROCESS = Path("/proc/self")
UNLIMITED = 2**62  # version 1 writes "no limit" as a number near 2⁶³


class _Version(NamedTuple):
    limit_files: tuple[str, ...]
    usage_file: str
    reclaimable: tuple[str, ...]  # entries of memory.stat, which include mapped files


# By the type of file system. Above memory.high a process is not killed, but it nearly stops.
_VERSIONS = {
    "cgroup": _Version(
        ("memory.limit_in_bytes",),
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
    "cgroup2": _Version(
        ("memory.max", "memory.high"),
        "memory.current",
        ("active_file", "inactive_file", "slab_reclaimable"),
    ),
}


def headroom() -> float:
    """Return the least that the process's group, or any group above it, has left."""
    return min((_headroom(*group) for group in _groups(PROCESS)), default=math.inf)


def _headroom(folder: Path, version: _Version) -> float:
    statistics = dict(re.findall(r"(\w+) (\d+)", _text(folder / "memory.stat")))
    limits = [_text(folder / name) for name in version.limit_files]
    # Version 1 also reports the limits of groups that a container cannot see.
    limits.append(statistics.get("hierarchical_memory_limit", ""))
    limit = min((int(text) for text in limits if text.isdecimal()), default=UNLIMITED)
    if limit >= UNLIMITED:
        return math.inf
    usage = int(_text(folder / version.usage_file) or 0)
    reclaimable = sum(int(statistics.get(name, 0)) for name in version.reclaimable)
    return limit - max(usage - reclaimable, 0)


@cache
def _groups(process: Path) -> list[tuple[Path, _Version]]:
    """List the folders of the process's groups, and of the mounted groups above them."""
    own = {}
    for controllers, path in re.findall(r"^\d+:(.*?):(.*)$", _text(process / "cgroup"), re.M):
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    groups = []
    for line in _text(process / "mountinfo").splitlines():
        mount, _, source = line.partition(" - ")
        fields = source.split(" ")
        kind = fields[0]
        options = fields[-1].split(",")
        if kind not in own or (kind == "cgroup" and "memory" not in options):
            continue
        root, mount_point = map(_unescaped, mount.split(" ")[3:5])
        # A container may know its group by a name outside of what is mounted there.
        is_visible = own[kind].is_relative_to(root) and ".." not in own[kind].parts
        group = own[kind].relative_to(root) if is_visible else PurePosixPath()
        groups += [(Path(mount_point, level), _VERSIONS[kind]) for level in (group, *group.parents)]
    return groups


def _unescaped(field: str) -> str:
    """Restore the spaces and backslashes that mountinfo writes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _text(path: Path) -> str:
    """Read a file. One that this system lacks, or hides, reads as empty."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
