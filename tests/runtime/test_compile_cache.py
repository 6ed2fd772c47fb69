"""Whatever happens to the cache of compiled code, the worst result is compiling again."""

import errno
import os

import numba
import pytest

from dualfit.runtime import jit


def doubled(x):
    return 2 * x


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Calls the function as a new process would, and counts how often it had to be compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def call(*values):
        function = jit.jit(doubled)
        for value in values:
            assert function(value) == 2 * value
        return sum(function.stats.cache_misses.values())

    return call


def flipped(content):
    """One bit of the machine code changes, so that the file still unpickles."""
    at = content.index(b"doubled", 200) + 400
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "one bit": flipped,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(compilations, tmp_path, damage):
    assert compilations(3) == 1
    (path,) = tmp_path.rglob("*.nb?")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [compilations(3), compilations(3)] == [1, 0]


def test_code_for_another_signature_is_not_used(compilations, tmp_path):
    assert compilations(3, 0.25) == 2
    first, second = tmp_path.rglob("*.nb?")
    first.write_bytes(second.read_bytes())
    assert [compilations(3, 0.25), compilations(3, 0.25)] == [1, 0]


def test_an_entry_that_cannot_be_read_or_replaced(compilations, tmp_path):
    compilations(3)
    (path,) = tmp_path.rglob("*.nb?")
    path.unlink()
    path.mkdir()
    assert compilations(3) == 1
    assert list(path.parent.iterdir()) == [path]


def test_a_full_disk_does_not_revive_stale_code(compilations, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    compilations(3)
    monkeypatch.setattr(jit, "_source_digest", lambda: "another version")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        assert compilations(3) == 1
    assert [compilations(3), compilations(3)] == [1, 0]
