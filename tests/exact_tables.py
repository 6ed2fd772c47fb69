"""Helpers for tables whose target `y` is an exact linear function of their other columns."""

import numpy as np
import pandas as pd


def write(path, columns, **options):
    pd.DataFrame(columns).to_csv(path, index=False, **options)


def fit(command, data, flags=""):
    """Save the least-squares model as `model`, and return its report."""
    target = "" if "--target" in flags else "--target y"
    return command(f"fit {data} {target} --model linear-regression -o model --json {flags}").json


def predicted(command, data, flags=""):
    ran = command(f"predict model {data} {flags}")
    assert ran.status == 0, ran.err
    return np.array(ran.out.split()[1:], float)
