"""python -m benchmarks [WORD ...]: run the cases whose group or name holds any of the words.

With --save, their times replace those in docs/benchmarks.csv.
"""

import csv
import os
import statistics
import sys
from pathlib import Path

for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold BLAS back
    os.environ.pop(variable, None)

from benchmarks import (  # noqa: E402
    cluster,
    commands,
    harness,
    landmarks,
    large_kernel_ridge,
    lasso,
    least_squares,
    linear_svm,
    many_targets,
    outputs,
    resources,
    shapes,
    start_up,
    svm,
    tuning,
    width,
)

RESULTS = Path(__file__).parents[1] / "docs" / "benchmarks.csv"


def save(group, case, *times):
    with RESULTS.open(encoding="utf-8", newline="") as file:
        rows = {tuple(row[:2]): row for row in csv.reader(file)} | {
            (group, case): [group, case, *times]
        }
    with RESULTS.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows.values())


def duration(seconds):
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * factor:.3g} {unit}"


def run_group(group, cases, saves):
    print(f"\n### {group}\n\n| case | dualfit | fastest peer | ratio | peak MB, ours and theirs |")
    print("|---|--:|--:|--:|--:|")
    ratios = []
    for name, build in cases.items():
        ours, peer, best, floor = harness.compare(build())
        ratios.append(best.seconds / ours.seconds)
        if saves:
            save(group, name, f"{ours.seconds:.3g}", peer, f"{best.seconds:.3g}")
        bare = f" ({ours.seconds / floor.seconds:.1f} × bare)" if floor else ""
        print(
            f"| {name} | {duration(ours.seconds)}{bare} "
            f"| {peer or 'none accurate in'} {duration(best.seconds)} "
            f"| {'> ' * (peer is None)}{ratios[-1]:.1f} "
            f"| {ours.megabytes:.0f}, {best.megabytes:.0f} |",
            flush=True,
        )
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}, least {min(ratios):.1f}.")


def main(words, saves):
    def wanted(text):
        return not words or any(word.lower() in text.lower() for word in words)

    for group, cases in (
        svm.GROUPS
        | linear_svm.GROUPS
        | least_squares.GROUPS
        | lasso.GROUPS
        | many_targets.GROUPS
        | tuning.GROUPS
    ).items():
        if chosen := {name: case for name, case in cases.items() if wanted(f"{group}: {name}")}:
            run_group(group, chosen, saves)
    for name, measure in (
        resources.MEASURES
        | commands.MEASURES
        | cluster.MEASURES
        | width.MEASURES
        | outputs.MEASURES
        | shapes.MEASURES
        | start_up.MEASURES
        | landmarks.MEASURES
        | large_kernel_ridge.MEASURES
    ).items():
        if wanted(f"resources: {name}"):
            print(f"\n{name}: {measure()}", flush=True)


if __name__ == "__main__":
    main([word for word in sys.argv[1:] if word != "--save"], "--save" in sys.argv)
