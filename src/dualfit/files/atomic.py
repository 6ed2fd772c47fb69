"""Write a file whole or not at all, and never over an input."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from dualfit.files import drafts
from dualfit.files.sources import STANDARD_INPUT, PathLike


def _is_stream(path: PathLike) -> bool:
    """Tell whether the path is such as /dev/null or a pipe, which cannot be replaced."""
    if os.path.abspath(path).startswith(("/dev/std", "/dev/fd/")):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _are_same(a: PathLike, b: PathLike) -> bool:
    if os.path.exists(a) and os.path.exists(b):
        return os.path.samefile(a, b)
    return os.path.realpath(a) == os.path.realpath(b)


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike] = ()) -> None:
    """Refuse now what would otherwise fail, or do harm, after all the work."""
    # Standard input may be a file, too.
    files = ("/dev/stdin" if str(path) == STANDARD_INPUT else path for path in inputs)
    taken = [(path, "an input") for path in files]
    for path in outputs:
        if path is None or _is_stream(path):
            continue
        for other, role in taken:
            if _are_same(path, other):
                raise ValueError(f"{path}: this is also {role}. Choose another name.")
        target = Path(os.path.realpath(path))
        if target.is_dir():
            raise IsADirectoryError(f"{path}: this is a folder. Name a file.")
        if not target.parent.is_dir():
            raise FileNotFoundError(f"{path}: its folder does not exist.")
        if not all(os.access(p, os.W_OK) for p in (target.parent, target) if p.exists()):
            raise PermissionError(f"{path}: there is no permission to write it.")
        taken.append((path, "another output"))


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only if the block ends without an error."""
    if _is_stream(path):
        with open(path, "ab") as stream:
            yield stream
        return
    check_outputs([path])
    target = Path(os.path.realpath(path))
    drafts.remove_abandoned(target.parent)
    with drafts.draft_of(target) as file:
        yield file
