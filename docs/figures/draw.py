"""Draw the pictures of the docs: those named on the command line, or else all."""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_diabetes, load_digits, make_moons

import dualfit
from dualfit import plot

FOLDER = Path(__file__).parent


def paths():
    diabetes = load_diabetes()
    return plot.paths(diabetes.data, diabetes.target, names=diabetes.feature_names)[0].figure


def twins():
    fit = dualfit.solve_ridge([[1, 1], [1, 1.001]], [1, 0.001], [0, *np.geomspace(1e-10, 100, 100)])
    return plot.path(fit).figure


def overview():
    figure, axes = pyplot.subplots(1, 3, figsize=(16, 4.8), layout="compressed")
    figure.get_layout_engine().set(wspace=0.06)
    X, y = two_clouds()
    plot.boundary(dualfit.solve_svm(X, y), X, y, ax=axes[0]).set_title("The widest margin")
    X, y = load_digits(return_X_y=True)
    plot.confusion(dualfit.SVC(C=10).fit(X[::2], y[::2]), X[1::2], y[1::2], ax=axes[1])
    axes[1].set_title("SVC on held-out digits")
    diabetes = load_diabetes()
    lasso = dualfit.LassoCV().fit(diabetes.data, diabetes.target)
    plot.path(lasso, names=diabetes.feature_names, ax=axes[2])
    return figure


def two_clouds():
    y = np.repeat([-1, 1], 20)
    return np.random.default_rng(1).standard_normal((40, 2)) + 1.6 * y[:, None], y


def svm():
    figure, axes = pyplot.subplots(1, 3, figsize=(17, 5), layout="compressed")
    X, y = two_clouds()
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


def landmarks():
    with (FOLDER.parent / "landmarks.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    figure, axes = pyplot.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    for ax, problem in zip(axes, ("smooth kernel", "local kernel"), strict=True):
        for size, label in (("rows", "exact, on so many rows"), ("landmarks", "so many landmarks")):
            points = [
                (float(row["seconds"]), float(row["accuracy"]), int(row[size]))
                for row in rows
                if row["problem"] == problem and bool(row["landmarks"]) == (size == "landmarks")
            ]
            ax.plot(*np.transpose(points)[:2], "o-", label=label)
            for seconds, accuracy, count in points:
                ax.annotate(f"{count:,}", (seconds, accuracy), (6, -12), textcoords="offset points")
        ax.set(title=f"A {problem}", xscale="log", xlabel="seconds", ylabel="held-out accuracy")
        ax.margins(0.15)
    axes[0].legend(loc="upper left")
    return figure


if __name__ == "__main__":
    pictures = {
        draw.__name__: draw for draw in (overview, twins, paths, svm, benchmarks, landmarks)
    }
    for name in sys.argv[1:] or pictures:
        pictures[name]().savefig(FOLDER / f"{name}.png", dpi=80)
