"""The lines of a report that give scores: of held-out rows, of each class, and of rival models."""

import math
from collections.abc import Iterator

from dualfit.cli.terminal import aligned
from dualfit.cli.wording import count, settings, shortened
from dualfit.tabular.report import Report
from dualfit.tabular.table import quoted

TITLES = {
    "r2": "R²",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
}
IN_UNITS = ("rmse", "mae")
SHOWN_CLASSES = 12  # with more, those with the worst recall are the news


def _figure(value: float, key: str = "") -> str:
    if math.isnan(value):
        return "-"
    if key in IN_UNITS and 1e5 <= value < 1e12:
        return f"{value:,.0f}"
    return f"{value:.5g}" if key in IN_UNITS or abs(value) >= 1e5 else f"{value:.4f}"


def _with_error(value: float, error: float) -> str:
    return _figure(value) if math.isnan(error) else f"{_figure(value)} ± {_figure(error)}"


def _held_out_rows(description: Report) -> str:
    score = description["held_out"]
    rows = count(score["rows"], "row")
    split = description.get("split", {"kind": "random"})
    if split["kind"] == "time":
        return f"the latest {rows} by {split['column']}"
    if split["kind"] == "group":
        return f"{rows} in {count(score['groups'], 'whole group')} of {split['column']}"
    return f"{rows} at random"


def held_out_lines(description: Report) -> Iterator[str]:
    if not description.get("target"):
        return
    yield ""
    if "held_out" not in description:
        yield "Held out: no rows"
        return
    score = description["held_out"]
    note = ""
    if not math.isnan(score.get("error", math.nan)):
        note = f" (± is one standard error{', by groups' if 'groups' in score else ''})"
    yield f"Held out: {_held_out_rows(description)}{note}"
    yield from score_lines(score)


def score_lines(score: Report) -> Iterator[str]:
    """List the scores, the leading one first, beside the trivial model's if there are any."""
    metric = score.get("metric")
    keys = sorted((key for key in TITLES if key in score), key=lambda key: key != metric)
    rows = [[TITLES[key], _figure(score[key], key)] for key in keys]
    if "trivial" in score:
        trivial = score["trivial"] | {"auc": 0.5}
        rows[0][1] = _with_error(score[keys[0]], score["error"])
        for row, key in zip(rows, keys, strict=True):
            row.append(_figure(trivial[key], key))
        always = "the mean" if metric == "r2" else quoted(trivial["prediction"])
        rows.insert(0, ["", "this model", f"always {always}"])
    elif "commonest_share" in score:
        rows.append(["share of the commonest class", _figure(score["commonest_share"])])
    yield from aligned(rows)
    if "classes" in score:
        yield ""
        yield from _class_lines(score["classes"])


def _class_lines(classes: Report) -> list[str]:
    keys = [key for key in ("precision", "recall", "auc") if key in next(iter(classes.values()))]
    names = list(classes)
    header = ["class", "rows", *(TITLES.get(key, key) for key in keys)]
    if len(names) > SHOWN_CLASSES + 1:
        names.sort(key=lambda name: classes[name]["recall"] if classes[name]["rows"] else math.inf)
        header[0] = "class, worst first"
    rows = [
        [name, f"{classes[name]['rows']:,}", *(_figure(classes[name][key]) for key in keys)]
        for name in names
    ]
    return shortened(rows, "classes", lambda shown: aligned([header, *shown]), SHOWN_CLASSES)


def comparison_lines(description: Report) -> Iterator[str]:
    if "comparison" not in description:
        return
    tuning = description["tuning"]
    rows = [["model", TITLES.get(tuning["scoring"], tuning["scoring"]), "parameters", "seconds"]]
    for entry in description["comparison"]:
        forms = {"log target": entry["log_target"], "tails": entry.get("compressed")}
        name = ", ".join([entry["model"], *(form for form in forms if forms[form])])
        score = _with_error(entry["score"], entry["error"])
        rows.append([name, score, settings(entry["parameters"]), f"{entry['seconds']:.1f}"])
    yield ""
    yield f"Compared on the same {count(tuning['folds'], 'fold')} of {tuning['rows']:,} rows"
    yield from aligned(rows)
    if any(entry.get("compressed") for entry in description["comparison"]):
        yield "  tails: columns with a long tail are compressed, as by a logarithm"
