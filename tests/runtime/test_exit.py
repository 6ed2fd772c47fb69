"""A process ends in good order, although work that Ctrl-C abandoned still runs."""

import platform
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs on_exit")

# The work never ends, and stays in BLAS. It can reach the file that is left open.
SCRIPT = """
import atexit, os, signal
atexit.register(print, "registered first")
import numpy as np
from dualfit.runtime import pool
from dualfit.runtime.threads import interruptibly
atexit.register(print, "registered last")
signal.signal(signal.SIGINT, signal.default_int_handler)
log = open("log", "w")
log.write("unflushed")

def work():
    A = np.eye(1500)
    A @ A
    os.kill(os.getpid(), signal.SIGINT)
    while True:
        A @ A

{setup}
try:
    {start}
except KeyboardInterrupt:
    {ending}
"""
FIT = "interruptibly(work, True)"


@pytest.mark.parametrize(
    ("setup", "start", "ending", "status"),
    [
        ("", FIT, "raise", -signal.SIGINT),
        ("", FIT, "pass", 0),
        ("", FIT, "raise SystemExit(7)", 7),
        ("pool._skip_library_destructors = lambda: False", FIT, "raise", -signal.SIGINT),
        ("from dualfit.runtime.cluster import *", "compute([task(work)])", "pass", 0),
    ],
)
def test_the_exit_does_not_wait(tmp_path, setup, start, ending, status):
    command = [sys.executable, "-c", SCRIPT.format(setup=setup, start=start, ending=ending)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    assert done.stdout == "registered last\nregistered first\n"
    assert (tmp_path / "log").read_text() == "unflushed"
