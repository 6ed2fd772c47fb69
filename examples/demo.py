"""Run the commands on two small tables that ship with scikit-learn. Files go to demo/."""

import csv
import shlex
import subprocess
import sys
from pathlib import Path

from sklearn.datasets import load_diabetes, load_wine

COMMANDS = """
fit wine.csv --target cultivar --tune --probability --output wine.dualfit --plot wine.png
predict wine.dualfit wine_new.csv --output wine_predictions.csv
fit diabetes.csv --target progression --output diabetes.dualfit --plot diabetes.png
inspect wine.dualfit
"""


def write(path, names, X, y):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([names, *([*row, end] for row, end in zip(X, y, strict=True))])


folder = Path(sys.argv[1] if len(sys.argv) > 1 else "demo")
folder.mkdir(exist_ok=True)
wine, diabetes = load_wine(), load_diabetes(scaled=False)
for name, rows in [("wine", slice(0, None, 2)), ("wine_new", slice(1, None, 2))]:
    labels = wine.target_names[wine.target[rows]]
    write(folder / f"{name}.csv", [*wine.feature_names, "cultivar"], wine.data[rows], labels)
write(
    folder / "diabetes.csv",
    [*diabetes.feature_names, "progression"],
    diabetes.data,
    diabetes.target,
)

print("The first run compiles the solvers, which takes some seconds.")
for command in COMMANDS.strip().splitlines():
    print(f"\n$ dualfit {command}", flush=True)
    subprocess.run([sys.executable, "-m", "dualfit", *shlex.split(command)], cwd=folder, check=True)
print(f"\nThe tables, models, predictions and pictures are in {folder}/")
