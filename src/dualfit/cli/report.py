"""What the commands say of a model: as data for JSON, and as lines for a person."""

import dataclasses
import itertools
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from dualfit.cli.terminal import aligned, say, say_json
from dualfit.data.layout import with_layout
from dualfit.estimators.kernel_machine import KernelMachine
from dualfit.runtime.certificate import Certificate
from dualfit.tabular.model import TableModel
from dualfit.tabular.table import listed

SHOWN_COLUMNS, SHOWN_OUTPUTS = 40, 6

DERIVED = ("converged", "relative_gap")  # the properties of a certificate


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def describe(model: Any) -> dict[str, Any]:
    is_table = isinstance(model, TableModel)
    estimator = model.estimator if is_table else model
    proof, parameters = estimator.certificate_, _plain(estimator.get_params())
    defaults = _plain(type(estimator)().get_params())
    if is_table and isinstance(weights := getattr(estimator, "class_weight", None), dict):
        names = model.target.classes.names
        parameters["class_weight"] = {names[code]: weight for code, weight in weights.items()}
    found = {
        "model": type(estimator).__name__,
        "parameters": parameters,
        "changed_parameters": [name for name in parameters if parameters[name] != defaults[name]],
        "encoded_columns": getattr(estimator, "n_features_in_", None),
        "certificate": dataclasses.asdict(proof) | {name: getattr(proof, name) for name in DERIVED},
    }
    if is_classifier(estimator):
        labels = estimator.classes_
        found["classes"] = (
            [model.target.classes.names[k] for k in labels] if is_table else labels.tolist()
        )
    if getattr(estimator, "support_", None) is not None:
        found["support_vectors"] = len(estimator.support_)
    if hasattr(estimator, "coef_") and found["encoded_columns"]:
        found["coefficients"] = _coefficients(model, estimator, found.get("classes"))
    return (model.report if is_table else {}) | found


def _coefficients(model: Any, estimator: Any, classes: list[Any] | None) -> dict[str, Any]:
    """For each output, in the user's units. `order` ranks the features by their scaled size."""
    scaled = estimator.coef_.reshape(-1, estimator.n_features_in_)
    used = np.unique(scaled.nonzero()[1])
    if isinstance(model, TableModel):
        (coef, intercepts), names = model.coefficients(), model.feature_names
        coef, names = coef[:, used], [names[j] for j in used]
        scaled = with_layout(scaled, False)[:, used]
    else:
        given = getattr(estimator, "feature_names_in_", None)
        names = [f"x{j}" if given is None else given[j] for j in used]
        rows, columns = scaled.nonzero()
        coef, intercepts = np.zeros((scaled.shape[0], len(used))), estimator.intercept_
        coef[rows, np.searchsorted(used, columns)] = (
            np.ravel(scaled[rows, columns]) if len(rows) else 0
        )
        scaled = coef
    if classes is None:
        outputs = ["value"] if len(coef) == 1 else [f"value {k + 1}" for k in range(len(coef))]
    elif len(coef) == 1:
        outputs = [f"{classes[1]} against {classes[0]}"]
    elif isinstance(getattr(estimator, "best_estimator_", estimator), KernelMachine):
        outputs = [f"{a} against {b}" for a, b in itertools.combinations(classes, 2)]
    else:
        outputs = list(map(str, classes))
    order = np.argsort(-abs(scaled).max(axis=0), kind="stable")
    return {
        output: {
            "intercept": float(b),
            "features": dict(zip((names[j] for j in order), w[order].tolist(), strict=True)),
        }
        for output, w, b in zip(outputs, coef, np.broadcast_to(intercepts, len(coef)), strict=True)
    }


def show(found: dict[str, Any], as_json: bool) -> None:
    if as_json:
        say_json(found)
    else:
        say(*_table_lines(found), *_model_lines(found), *_coefficient_lines(found))
        if "output" in found:
            say(
                "",
                f"Saved as {found['output']}"
                if found["output"]
                else "Not saved: --output names the file.",
            )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _shortened(lines: list[str], noun: str) -> list[str]:
    more = len(lines) - SHOWN_COLUMNS
    return (
        lines
        if more <= 1
        else [*lines[:SHOWN_COLUMNS], f"  … and {more:,} more {noun}; --json lists all."]
    )


def _day(days: float) -> str:
    try:
        return str(date(1970, 1, 1) + timedelta(days=days // 1))
    except OverflowError:
        return f"day {days:g}"


def _column_row(column: dict[str, Any]) -> list[str]:
    remarks, missing = list(column["remarks"]), column["missing"]
    if column["kind"] == "category":
        values, gaps = _count(column["categories"], "value"), "a category of their own"
    else:
        text = _day if column["kind"] == "date" else "{:.7g}".format
        values, gaps = f"{text(column['least'])} to {text(column['most'])}", "filled with the mean"
    return [
        column["name"],
        column["kind"],
        values,
        "; ".join([f"{missing:,} missing, {gaps}"] * bool(missing) + remarks),
    ]


def _table_lines(found: dict[str, Any]) -> Iterator[str]:
    if "rows" not in found:
        return
    yield f"Read {_count(found['rows'], 'row')} of {found['file']}"
    if "features" in found:
        layout = "sparse" if found["sparse"] else "dense"
        yield f"  {_count(found['features'], 'feature')} of LIBSVM text, {layout}"
    yield from _shortened(aligned(list(map(_column_row, found.get("columns", ())))), "columns")
    left_out = [f"  Left out {c['name']}: {c['reason']}" for c in found.get("left_out", ())]
    yield from _shortened(left_out, "left out")
    if found.get("rows_without_target"):
        markers = found.get("target_markers")
        marked = f", or only {listed(markers)}; see --not-missing" if markers else ""
        yield f"  Left out {_count(found['rows_without_target'], 'row')} with no target{marked}"
    if found.get("blank_rows"):
        yield f"  Skipped {_count(found['blank_rows'], 'blank or header row')}"
    yield ""


def _settings(values: dict[str, Any]) -> str:
    return ", ".join(
        f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in values.items()
    )


def score_text(score: dict[str, Any]) -> str:
    rows = _count(score["rows"], "row")
    if "r2" in score:
        return f"R² {score['r2']:.4f}, root mean squared error {score['rmse']:.5g}, on {rows}"
    return (
        f"accuracy {score['accuracy']:.4f}, balanced {score['balanced_accuracy']:.4f}, on {rows} "
        f"(the commonest class has {score['commonest_share']:.4f})"
    )


def _model_lines(found: dict[str, Any]) -> list[str]:
    rows, tuning = [], found.get("tuning")
    classes = (
        f"{len(found['classes'])} classes: {listed(list(map(str, found['classes'])))}"
        if "classes" in found
        else ""
    )
    if found.get("target"):
        rows.append(
            [
                "Target",
                "; ".join(
                    [f"{found['target']}, {classes or 'a number'}", *found["target_remarks"]]
                ),
            ]
        )
    elif classes:
        rows.append(["Target", classes])
    changed = _settings({name: found["parameters"][name] for name in found["changed_parameters"]})
    reason = f", chosen because {found['chosen_because']}" if found.get("chosen_because") else ""
    rows.append(["Model", f"{found['model']}({changed}){reason}"])
    sizes = [
        _count(found[key], noun)
        for key, noun in [("encoded_columns", "column"), ("support_vectors", "support vector")]
        if found.get(key)
    ]
    rows += [["Size", ", ".join(sizes)]] * bool(sizes)
    if tuning:
        points = _count(len(tuning["results"]["mean_test_score"]), "point")
        score = f"{tuning['scoring']} {tuning['score']:.4f} over {tuning['folds']} folds"
        score += f" of {tuning['rows']:,} rows" if "rows" in tuning else ""
        rows.append(["Tuned", f"{_settings(tuning['best'])}: {score}, from {points}"])
    if found.get("target"):
        rows.append(
            ["Held out", score_text(found["held_out"]) if "held_out" in found else "no rows"]
        )
    proof = {key: value for key, value in found["certificate"].items() if key not in DERIVED}
    return aligned([*rows, ["Certificate", str(Certificate(**proof))]], "")


def _coefficient_lines(found: dict[str, Any]) -> Iterator[str]:
    if "coefficients" not in found:
        return
    outputs = list(found["coefficients"].items())
    shown = [function for _, function in outputs[:SHOWN_OUTPUTS]]
    rows = [["", *(name for name, _ in outputs[:SHOWN_OUTPUTS])]]
    rows.append(["(intercept)", *(f"{function['intercept']: .7g}" for function in shown)])
    names = list(shown[0]["features"])
    rows += [[name, *(f"{f['features'][name]: .7g}" for f in shown)] for name in names]
    zeros = found["encoded_columns"] - len(names)
    yield ""
    yield (
        "Coefficients in each column's own unit (for dates, a day), strongest first"
        + f"; {zeros:,} more are zero" * bool(zeros)
    )
    yield from _shortened(
        aligned(rows[len(outputs) == 1 and "classes" not in found :]), "coefficients"
    )
    if len(outputs) > SHOWN_OUTPUTS:
        yield f"  … and {len(outputs) - SHOWN_OUTPUTS:,} more functions; --json lists all."


def prediction_lines(summary: dict[str, Any]) -> Iterator[str]:
    yield f"Predicted {_count(summary['rows'], 'row')}"
    if summary["blank_rows"]:
        yield f"  Skipped {_count(summary['blank_rows'], 'blank or header row')}"
    filled = [
        f"  {name}: {count:,} missing, filled with the mean"
        for name, count in summary["filled"].items()
    ]
    yield from _shortened(filled, "columns")
    unseen = [
        f"  {name}: {met['count']:,} unseen in training, such as {listed(met['examples'])}"
        for name, met in summary["unseen"].items()
    ]
    yield from _shortened(unseen, "columns")
    if summary["score"]:
        yield f"Score: {score_text(summary['score'])}"
