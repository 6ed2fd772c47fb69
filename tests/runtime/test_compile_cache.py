"""Whatever happens to the files of compiled code, the worst result is compiling again."""

import errno
import io
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import filelock
import numba
import pytest
from numba.core.compiler import CompileResult

from dualfit.runtime import code_cache, code_files, jit, precompile, processor, signatures


def doubled(x):
    return 2 * x


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Calls the function as a new process would, and counts how often it had to be compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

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
    (path,) = tmp_path.rglob("*.code")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [compilations(3), compilations(3)] == [1, 0]


def test_code_for_another_signature_is_not_used(compilations, tmp_path):
    assert compilations(3, 0.25) == 2
    first, second = tmp_path.rglob("*.code")
    first.write_bytes(second.read_bytes())
    assert [compilations(3, 0.25), compilations(3, 0.25)] == [1, 0]


def test_an_entry_that_cannot_be_read_or_replaced(compilations, tmp_path):
    compilations(3)
    (path,) = tmp_path.rglob("*.code")
    path.unlink()
    path.mkdir()
    assert compilations(3) == 1
    assert not list(tmp_path.rglob("*.draft"))


def test_a_full_disk_does_not_revive_stale_code(compilations, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    compilations(3)
    monkeypatch.setattr(code_files, "_source_digest", lambda: b"another version")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        assert compilations(3) == 1
    assert [compilations(3), compilations(3)] == [1, 0]


def test_a_numba_whose_private_parts_have_changed_only_compiles_again(compilations, monkeypatch):
    compilations(3)
    monkeypatch.setattr(CompileResult, "_rebuild", classmethod(lambda cls: None))
    monkeypatch.setattr(CompileResult, "_reduce", lambda self, more: None)
    assert [compilations(3), compilations(3)] == [1, 1]
    monkeypatch.delattr(CompileResult, "_reduce")
    monkeypatch.setattr(code_cache, "_has_private_parts", code_cache._has_private_parts.__wrapped__)
    assert not isinstance(jit.jit(doubled)._cache, code_cache.CodeCache)
    assert compilations(3) == 1


def test_a_process_waits_for_the_one_that_is_compiling_and_takes_its_code(compilations, tmp_path):
    compilations(3)
    (path,) = tmp_path.rglob("*.code")
    away = path.rename(path.with_suffix(".away"))
    other = filelock.FileLock(path.with_name("compiling.lock"), thread_local=False)
    other.acquire()
    finishing = threading.Timer(0.3, lambda: (away.rename(path), other.release()))
    finishing.start()
    assert compilations(3) == 0
    finishing.join()


def test_a_lock_that_is_never_released_is_not_awaited_for_ever(compilations, monkeypatch):
    monkeypatch.setattr(code_cache, "LONGEST_WAIT", 0.2)
    with filelock.FileLock(code_files.writable_folder().path / "compiling.lock"):
        assert compilations(3) == 1


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_person_is_told_and_only_once(compilations, monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(code_cache.session, "is_announced", False)
    compilations(3, 0.25)
    assert stream.getvalue().count("dualfit is compiling") == is_terminal


@pytest.fixture
def one_signature(monkeypatch, tmp_path):
    """A copy of the package whose list has a single small function. Returns a way to call that."""
    package = tmp_path / "site" / "dualfit"
    shutil.copytree(
        code_files.PACKAGE, package, ignore=shutil.ignore_patterns("*.code", "compiled")
    )
    line = "linalg.vectors.mirror: array(float64, 2, C), int64, int64"
    assert line in signatures.LIST.read_text().splitlines()
    (package / "runtime" / "signatures.txt").write_text(line + "\n")

    def run(script, **settings):
        environment = os.environ | {
            "PYTHONPATH": str(package.parent),
            "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
        }
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, env=environment | settings, cwd=tmp_path, text=True)

    return run


MIRROR = """
import numpy as np
from dualfit.linalg.vectors import mirror
M = np.tri(40)
mirror(M, 0, 40)
print(M.sum(), len(mirror.stats.cache_misses))
"""


@pytest.mark.skipif(processor.level() is None, reason="no code is shipped for this processor")
def test_shipped_code_is_used_at_each_level_that_this_processor_runs(one_signature, tmp_path):
    one_signature("from dualfit.runtime.precompile import *; build(code_files.SHIPPED, 2)")
    assert str(tmp_path).encode() not in b"".join(map(Path.read_bytes, tmp_path.rglob("*.code")))
    levels = processor.platform_levels()
    for level in levels[levels.index(processor.level()) + 1 :]:
        assert one_signature(MIRROR, **processor.settings_for(level)).split() == ["1600.0", "0"]
    assert one_signature(MIRROR).split() == ["1600.0", "0"]
    assert not list((tmp_path / "cache").rglob("*.code"))
    assert one_signature(MIRROR, NUMBA_BOUNDSCHECK="1").split() == ["1600.0", "1"]


def test_the_command_fills_the_cache(one_signature):
    assert "ready" in one_signature("from dualfit.cli.main import run; run(['compile'])")
    assert one_signature(MIRROR).split() == ["1600.0", "0"]


def test_each_listed_signature_reads_back_and_goes_to_one_share():
    for name, text in signatures.listed():
        kinds = signatures.parsed_signature(text)
        assert signatures.signature_text(kinds) == text
        assert len(kinds) == signatures.named_object(name).py_func.__code__.co_argcount
    modules = sorted({name.rpartition(".")[0] for name, _ in signatures.listed()})
    assert sorted(module for share in precompile._shares(3) for module in share) == modules


def test_ordinary_calls_need_only_listed_signatures():
    """If this fails, run `python tests/ordinary_calls.py`."""
    script = Path(__file__).parents[1] / "ordinary_calls.py"
    assert subprocess.check_output([sys.executable, script, "--check"], text=True) == ""
