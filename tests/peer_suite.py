"""A pytest plugin that runs scikit-learn's installed tests on dualfit's classes.

    python tests/peer_suite.py [pytest's options]

Tests that docs/differences.md names are expected to fail, and in the version of scikit-learn that
dualfit follows, at least one case of each must.
"""

import importlib
import re
import sys
from pathlib import Path

import pytest
from peer_version import SKLEARN

import dualfit

SUITES = ["sklearn.svm.tests.test_svm", "sklearn.linear_model.tests.test_ridge"]
PAGE = Path(__file__).parents[1] / "docs" / "differences.md"
TEST = re.compile(r"`(test_\w+)`")


def _applies(line):
    """Tell whether a line of the page holds for the installed scikit-learn."""
    newest = re.search(r"Up to scikit-learn 1\.(\d+)", line)
    return newest is None or SKLEARN[1] <= int(newest[1])


class Swap:
    def __init__(self):
        lines = PAGE.read_text(encoding="utf-8").splitlines()
        self.excused = {name for line in lines if _applies(line) for name in TEST.findall(line)}
        self.marked, self.failed = set(), set()

    def pytest_configure(self):
        for module in map(importlib.import_module, ["sklearn.svm", "sklearn.linear_model"]):
            for name in set(module.__all__) & set(dualfit.__all__):
                setattr(module, name, getattr(dualfit, name))

    def pytest_collection_modifyitems(self, items):
        for item in items:
            if item.originalname in self.excused:
                self.marked.add(item.originalname)
                item.add_marker(pytest.mark.xfail(reason="a listed difference", strict=False))

    def pytest_runtest_logreport(self, report):
        if report.skipped and hasattr(report, "wasxfail"):
            self.failed.add(re.search(r"::(\w+)", report.nodeid)[1])


if __name__ == "__main__":
    plugin = Swap()
    options = ["-q", "-c", "/dev/null", "-p", "no:cacheprovider", "-W", "ignore"]
    options += ["--tb=line", *sys.argv[1:]]  # long tracebacks of the expected failures are slow
    status = pytest.main([*options, "--pyargs", *SUITES], [plugin])
    is_followed = SKLEARN == (1, 9)
    if is_followed and not sys.argv[1:] and (needless := plugin.marked - plugin.failed):
        sys.exit(f"These are listed as differences, but pass: {sorted(needless)}")
    sys.exit(status)
