"""Saves that are killed, that overlap, or that replace a private file."""

import errno
import os
import signal
import stat
import struct
import subprocess
import sys

import pytest

from dualfit.files import drafts
from dualfit.files.atomic import replacing

fcntl = pytest.importorskip("fcntl")


def failing(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.fixture(params=["unnamed", "no O_TMPFILE", "O_TMPFILE refused", "no links", "no locks"])
def system(request, monkeypatch):
    if request.param in ("no O_TMPFILE", "no locks"):
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    if request.param == "O_TMPFILE refused":  # an old kernel sees only this bit of the flag
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY, raising=False)
    if request.param == "no links":
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    if request.param == "no locks":
        monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))


def save(path, content=b"new"):
    with replacing(path) as file:
        file.write(content)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("setup", "kill", "left"),
    [
        ("", signal.SIGKILL, 0),
        ("", signal.SIGTERM, 0),
        ("del os.O_TMPFILE", signal.SIGKILL, 1),
        ("os.replace = lambda *_: os.kill(os.getpid(), 9)", 0, 1),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="needs O_TMPFILE")
def test_a_killed_save_leaves_nothing_that_stays(tmp_path, setup, kill, left):
    save(tmp_path / "model", b"old")
    script = f"""
import os
from dualfit.files.atomic import replacing
{setup}
with replacing("model") as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), {int(kill)})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode < 0
    assert len(contents(tmp_path)) == 1 + left
    save(tmp_path / "other")
    assert contents(tmp_path) == {"model": b"old", "other": b"new"}


def test_overlapping_saves_do_no_harm(tmp_path, system):
    with replacing(tmp_path / "model") as slow:
        slow.write(b"slow")
        save(tmp_path / "model")
        assert (tmp_path / "model").read_bytes() == b"new"
    assert contents(tmp_path) == {"model": b"slow"}


def test_a_failed_save_changes_nothing(tmp_path, system, monkeypatch):
    save(tmp_path / "model", b"old")
    with pytest.raises(TypeError):
        save(tmp_path / "model", "not bytes")
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(OSError, match="No space"):
        save(tmp_path / "model")
    assert contents(tmp_path) == {"model": b"old"}


def test_a_draft_removed_before_it_is_locked_is_made_again(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    lock = drafts._lock

    def late(descriptor):
        monkeypatch.setattr(drafts, "_lock", lock)
        drafts.remove_abandoned(tmp_path)
        assert not contents(tmp_path)
        return lock(descriptor)

    monkeypatch.setattr(drafts, "_lock", late)
    save(tmp_path / "model")
    assert contents(tmp_path) == {"model": b"new"}


def test_another_machines_draft_goes_only_when_stale(tmp_path, system):
    draft = tmp_path / ".dualfit-00000000-0123456789ab.tmp"
    own = tmp_path / ".dualfit-notes.tmp"
    draft.touch()
    save(tmp_path / "model")
    assert draft.exists()
    for path in (draft, own):
        path.touch()
        os.utime(path, (0, 0))
    save(tmp_path / "model")
    assert set(contents(tmp_path)) == {"model", own.name}


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replacement_is_private_until_it_is_whole(tmp_path, system, mode):
    (tmp_path / "plain").touch()
    save(path := tmp_path / "model")
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(mode)
    with replacing(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's access lists")
def test_a_folders_access_list_does_not_open_a_private_file(tmp_path, system):
    save(path := tmp_path / "model")
    path.chmod(0o640)
    # The owner, user 4242, the group, the mask and others, as the kernel stores them.
    entries = [(1, 6, -1), (2, 4, 4242), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(tmp_path, "system.posix_acl_default", access)
    except OSError:
        pytest.skip("this file system has no access lists")
    save(path)
    assert "system.posix_acl_access" not in os.listxattr(path)
    os.setxattr(path, "system.posix_acl_access", access)
    save(path)
    assert os.getxattr(path, "system.posix_acl_access") == access
