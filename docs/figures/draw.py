"""Draw the pictures of the docs."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_diabetes, make_moons

import dualfit
from dualfit import plot

FOLDER = Path(__file__).parent


def paths():
    diabetes = load_diabetes()
    return plot.paths(diabetes.data, diabetes.target, names=diabetes.feature_names)[0].figure


def svm():
    figure, axes = pyplot.subplots(1, 3, figsize=(17, 5), layout="constrained")
    y = np.repeat([-1, 1], 20)
    X = np.random.default_rng(1).standard_normal((40, 2)) + 1.6 * y[:, None]
    plot.boundary(dualfit.solve_svm(X, y), X, y, ax=axes[0]).set_title("Hard margin")
    X, y = make_moons(120, noise=0.2, random_state=0)
    fit = dualfit.solve_svm(X, y, C=10, kernel="rbf")
    plot.boundary(fit, X, y, ax=axes[1]).set_title("RBF kernel, C = 10")
    plot.gap(fit, ax=axes[2])
    return figure


def benchmarks():
    groups = defaultdict(list)
    with (FOLDER.parent / "benchmarks.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            groups[row["group"]].append(float(row["peer_seconds"]) / float(row["dualfit_seconds"]))
    figure, ax = pyplot.subplots(figsize=(11, 6), layout="constrained")
    for line, ratios in enumerate(groups.values()):
        ax.scatter(
            ratios, [line] * len(ratios), c=["C3" if r < 1 else "C0" for r in ratios], alpha=0.7
        )
    ax.axvline(1, color="black", lw=1)
    ax.axvline(2, color="black", lw=1, ls="dashed")
    ax.set(xscale="log", xlabel="times faster than the fastest accurate peer; a dot is a case")
    ax.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50, 100], map(str, ticks))
    ax.set_yticks(range(len(groups)), groups)
    ax.invert_yaxis()
    ax.grid(axis="y", color="0.92")
    return figure


if __name__ == "__main__":
    for draw in (paths, svm, benchmarks):
        draw().savefig(FOLDER / f"{draw.__name__}.png", dpi=80)
