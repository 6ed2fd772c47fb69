"""The bar of a long fit."""

import re

from rich import console

from dualfit.runtime.budget import Budget


def test_the_bar_estimates_the_time_that_is_left(monkeypatch, capsys):
    """The violation first rises, and then loses one of its eight digits every five seconds."""
    now = [0.0]
    monkeypatch.setattr(console, "monotonic", lambda: now[0])
    with Budget(verbose=True) as budget:
        for violation in 2, 100, 10, 1, 0.1:
            now[0] += 5
            budget.report([0], "violation", violation, 1e-6)
    shown = capsys.readouterr().err
    assert "37% 0:00:25 elapsed" in shown
    assert 20 <= int(re.search(r"0:00:(\d+) left", shown)[1]) <= 35  # 25 are left
