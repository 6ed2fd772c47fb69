import json
import os
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from rich.cells import cell_len
from scipy import sparse

from dualfit.cli import main
from dualfit.data import forms

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("DUALFIT_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    if "DUALFIT_DATA" not in os.environ:
        pytest.skip("DUALFIT_DATA does not name the folder of public data")
    return Path(os.environ["DUALFIT_DATA"])


def unwrapped(text):
    return text.replace("\n  ", " ")


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def words(self):
        """All that was printed, wherever its lines were broken."""
        return " ".join((self.out + self.err).split())

    @property
    def error(self):
        """The one message of a failure, with its lines joined."""
        assert max(map(cell_len, self.err.splitlines()), default=0) <= 80
        (line,) = unwrapped(self.err).splitlines()
        assert self.status == 1
        assert line.startswith("error: ")
        return line


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        capsys.readouterr()
        return Ran(main.run(shlex.split(line)), *capsys.readouterr())

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["dense", "sparse"])
def stored(request, monkeypatch):
    """Turns X into each layout, and keeps a small sparse X on the sparse code."""
    if request.param == "dense":
        return np.asarray
    monkeypatch.setattr(forms, "SMALL_VALUES", 0)
    monkeypatch.setattr(forms, "DENSE_ENOUGH", 2)
    return sparse.csr_array
