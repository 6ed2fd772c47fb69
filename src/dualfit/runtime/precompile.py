"""Compile every listed signature ahead of time: into a wheel, or into the user's cache.

Numba compiles on one thread, and for one processor, so the work goes to child processes.
"""

import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dualfit.runtime import code_cache, code_files, processor, signatures
from dualfit.runtime.code_files import Folder

MOST_SHARES = 4  # of one target. Each process compiles the functions that others call again.
_CHILD = "from dualfit.runtime.precompile import _compile_share; _compile_share()"


def fill_cache(cores: int) -> Path:
    """Compile for this processor whatever is neither shipped nor cached, and return its folder."""
    if (folder := code_files.writable_folder()) is None:
        raise OSError("No folder for compiled code can be written to. Set NUMBA_CACHE_DIR to one.")
    _run([({}, "", share) for share in _shares(cores)], cores)
    return folder.path


def build(destination: Path, cores: int) -> None:
    """Compile for each of this platform's levels, into a folder like `code_files.SHIPPED`."""
    levels = processor.platform_levels()
    jobs = []
    for level in levels:
        (destination / level).mkdir(parents=True)
        settings = processor.settings_for(level)
        jobs += [
            (settings, str(destination / level), share) for share in _shares(cores // len(levels))
        ]
    _run(jobs, cores)
    (destination / "toolchain.txt").write_text(code_files.toolchain(), encoding="utf-8")


def _shares(count: int) -> list[list[str]]:
    """Deal the modules out, so that each share has about as many signatures."""
    shares: list[list[str]] = [[] for _ in range(min(max(count, 1), MOST_SHARES))]
    sizes: Counter[str] = Counter()
    for name, text in signatures.listed():
        sizes[name.rpartition(".")[0]] += len(text)  # the longest signatures have the most code
    for module, _ in sizes.most_common():
        min(shares, key=lambda share: sum(map(sizes.__getitem__, share))).append(module)
    return shares


def _run(jobs: list[tuple[dict[str, str], str, list[str]]], cores: int) -> None:
    """Run each job: some settings, a destination or "" for the cache, and some modules."""
    paths = os.pathsep.join([str(code_files.PACKAGE.parent), *filter(None, sys.path)])

    def run(job: tuple[dict[str, str], str, list[str]]) -> None:
        settings, destination, modules = job
        command = [sys.executable, "-P", "-c", _CHILD, destination, *modules]
        environment = os.environ | settings | {"PYTHONPATH": paths}
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        if ended.returncode:
            raise OSError(
                f"Compiling failed with status {ended.returncode}: {ended.stderr[-2000:]}"
            )

    with ThreadPoolExecutor(max(cores, 1)) as threads:
        list(threads.map(run, jobs))


def _compile_share() -> None:
    _, destination, *modules = sys.argv
    session = code_cache.session
    session.is_exclusive = False
    if destination:
        session.destination = Folder(Path(destination), Path(destination).name)
    for name, text in signatures.listed():
        if name.rpartition(".")[0] in modules:
            function: Any = signatures.named_object(name)
            function.compile(signatures.parsed_signature(text))
