"""The command line, timed as whole processes, and the reading of a large CSV file."""

import lzma
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks import data

DUALFIT = [sys.executable, "-m", "dualfit"]
ROWS, COLUMNS = 1_050_000, 50  # a gigabyte, at 17 digits

READ = """
import re, sys, time
from pathlib import Path
from pyarrow import csv
from dualfit.files.table_files import Dialect, TableFiles
from dualfit.tabular import dataset
peak = lambda: int(re.search(r"VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1024
before, started = peak(), time.perf_counter()
if sys.argv[2] == "pyarrow":
    csv.read_csv(sys.argv[1])
else:
    with TableFiles(Path(sys.argv[1]), Dialect(), ["x0"]) as table:
        dataset.read(table, table.head(), dataset.Roles("x0"))
print(time.perf_counter() - started, peak() - before)
"""


def seconds(command, folder=None, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        subprocess.run(
            command, cwd=folder, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        times.append(time.perf_counter() - started)
    return min(times)


def libsvm_commands():
    with tempfile.TemporaryDirectory() as folder:
        for name in ("a9a", "a9a.t"):
            with lzma.open(data.path(f"classification/{name}.xz")) as packed:
                Path(folder, name).write_bytes(packed.read())
        lines = [f"\n  --help: {seconds([*DUALFIT, '--help']):.2f} s"]
        for command in (
            ["svm-train", "-c", "4", "a9a"],
            ["svm-predict", "a9a.t", "a9a.model", "out"],
        ):
            ours = seconds([*DUALFIT, *command], folder)
            theirs = seconds(command, folder, 1) if shutil.which(command[0]) else np.nan
            lines.append(
                f"\n  {command[0]}: {ours:.2f} s, LIBSVM {theirs:.1f} s, {theirs / ours:.1f}"
            )
    return "".join(lines)


def large_csv():
    with tempfile.TemporaryDirectory() as folder:
        path, rng = Path(folder, "large.csv"), np.random.default_rng(0)
        csv.write_csv(pa.table({f"x{j}": rng.standard_normal(ROWS) for j in range(COLUMNS)}), path)
        lines = [f"{path.stat().st_size / 1e9:.2f} GB, as an array {ROWS * COLUMNS * 8 >> 20} MB"]
        for reader in ("pyarrow", "dualfit"):
            command = [sys.executable, "-c", READ, path, reader]
            best = min([*map(float, subprocess.check_output(command).split())] for _ in range(3))
            lines.append(f"reading by {reader}: {best[0]:.2f} s, {best[1]:.0f} MB")
        for command in (["fit", path, "--target", "x0", "-o", "m"], ["predict", "m", path]):
            lines.append(f"{command[0]}: {seconds([*DUALFIT, *command], folder, 2):.1f} s")
    return "\n  ".join(lines)


MEASURES = {"Commands on a9a": libsvm_commands, "A gigabyte of CSV": large_csv}
