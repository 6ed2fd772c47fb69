"""The file that is written in place of another, and takes its name once it is whole.

On Linux a draft has no name until its last moment, so it vanishes with a killed process. A draft
with a name is locked for as long as its writer lives, and the next save into its folder removes it
if it is not.
"""

import contextlib
import errno
import os
import platform
import re
import secrets
import shutil
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

# Where locks prove nothing, a draft is abandoned after this long without a write.
STALE_SECONDS = 24 * 3600
_NAME = re.compile(r"\.dualfit-([0-9a-f]{8}-)?[0-9a-f]{12}\.tmp")
_ACCESS_LIST = "system.posix_acl_access"


@contextlib.contextmanager
def draft_of(target: Path) -> Iterator[IO[bytes]]:
    """Open a file that becomes `target` if the block ends without an error."""
    unnamed = _open_unnamed(target)
    if unnamed is None:
        with _named_draft(target) as file:
            yield file
        return
    with unnamed:
        _lock(unnamed.fileno())
        yield unnamed
        _finish(unnamed, target)
        name = _new_name(target)
        try:
            if _link(unnamed.fileno(), name):
                name.replace(target)
                return
        finally:
            name.unlink(missing_ok=True)
        unnamed.seek(0)
        with _named_draft(target) as file:
            shutil.copyfileobj(unnamed, file)


def _open_unnamed(target: Path) -> IO[bytes] | None:
    if hasattr(os, "O_TMPFILE"):
        with contextlib.suppress(OSError):  # this file system has no such files
            return open(os.open(target.parent, os.O_TMPFILE | os.O_RDWR, _mode(target)), "r+b")
    return None


def _link(descriptor: int, name: Path) -> bool:
    """Give an unnamed file a name. That needs /proc, and a sandbox may forbid it."""
    try:
        # Python follows the link in /proc only if it is given some descriptor as a folder.
        os.link(f"/proc/self/fd/{descriptor}", name, src_dir_fd=descriptor)
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _named_draft(target: Path) -> Iterator[IO[bytes]]:
    mode = _mode(target)
    while True:
        name = _new_name(target)
        try:
            with open(name, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
                if _lock(file.fileno()) is False or not name.exists():
                    continue  # another save took it for litter before it was locked
                yield file
                _finish(file, target)
                if sys.platform == "win32":
                    file.close()  # Windows renames no open file; elsewhere the lock must last
                name.replace(target)
                return
        finally:
            name.unlink(missing_ok=True)


def _prefix() -> str:
    """Name this machine's drafts, since a network file system may not show others' locks."""
    return f".dualfit-{zlib.crc32(os.fsencode(platform.node())):08x}-"


def _new_name(target: Path) -> Path:
    return target.with_name(f"{_prefix()}{secrets.token_hex(6)}.tmp")


def _mode(target: Path) -> int:
    """Make a replacement private from the start, since whoever opens a file keeps access."""
    return 0o600 if target.exists() else 0o666


def _finish(file: IO[bytes], target: Path) -> None:
    file.flush()
    if sys.platform != "win32":
        # The target may be new, and some file systems have no permissions. The draft's then stay.
        with contextlib.suppress(OSError):
            _copy_access(target, file.fileno())
    os.fsync(file.fileno())


def _copy_access(target: Path, descriptor: int) -> None:
    """Let in those who may use `target`, and nobody else."""
    status = target.stat()
    with contextlib.suppress(OSError):  # only for a member of that group
        os.fchown(descriptor, -1, status.st_gid)
    if os.fstat(descriptor).st_gid != status.st_gid:
        # Another group gets only what both the old group and everyone else had.
        common = status.st_mode & (status.st_mode >> 3) & stat.S_IRWXO
        mode = (status.st_mode & stat.S_IRWXU) | (common << 3) | common
        os.fchmod(descriptor, mode)
    else:
        _copy_access_list(target, descriptor)
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
    os.fchown(descriptor, status.st_uid, -1)  # last, since only root may give a file away


def _copy_access_list(target: Path, descriptor: int) -> None:
    """Replace the list that the draft inherited from its folder, which may be wider."""
    if sys.platform != "linux":
        return
    try:
        if _ACCESS_LIST in os.listxattr(target):
            os.setxattr(descriptor, _ACCESS_LIST, os.getxattr(target, _ACCESS_LIST))
        elif _ACCESS_LIST in os.listxattr(descriptor):
            os.removexattr(descriptor, _ACCESS_LIST)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise


def _lock(descriptor: int, *, shared: bool = False) -> bool | None:
    """Take the lock, and tell whether it was free. None means that there are no locks here."""
    if sys.platform == "win32":
        return None
    import fcntl

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def remove_abandoned(folder: Path) -> None:
    """Remove the drafts of killed saves. One that cannot be removed does not stop this save."""
    with contextlib.suppress(OSError):
        for name in filter(_NAME.fullmatch, os.listdir(folder)):
            with contextlib.suppress(OSError):
                _remove_if_abandoned(folder / name)


def _remove_if_abandoned(draft: Path) -> None:
    status = draft.lstat()
    if not stat.S_ISREG(status.st_mode):
        return
    with draft.open("rb") as file:
        is_free = _lock(file.fileno(), shared=True)
        if is_free and draft.name.startswith(_prefix()):
            draft.unlink()  # under the lock, so that a writer who is just starting notices
            return
    if is_free is not False and time.time() - status.st_mtime > STALE_SECONDS:
        draft.unlink()
