"""Put the description of a model, or the summary of its predictions, into lines for a person."""

from collections.abc import Iterator
from datetime import date, timedelta

from dualfit.cli.description import certificate_of
from dualfit.cli.terminal import aligned, say, say_json
from dualfit.runtime.text import plural
from dualfit.tabular.report import Report
from dualfit.tabular.table import listed

SHOWN_LINES = 40  # of one list: about a screenful
SHOWN_OUTPUTS = 6  # columns of coefficients, which then fit across a screen


def show(description: Report, as_json: bool) -> None:
    if as_json:
        say_json(description)
        return
    say(*_table_lines(description), *_model_lines(description), *_coefficient_lines(description))
    if "output" in description:
        output = description["output"]
        say("", f"Saved as {output}" if output else "Not saved: --output names the file.")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {plural(noun, number)}"


def _shortened(lines: list[str], noun: str) -> list[str]:
    more = len(lines) - SHOWN_LINES
    if more <= 1:
        return lines
    return [*lines[:SHOWN_LINES], f"  … and {more:,} more {noun}; --json lists all."]


def _day(days: float) -> str:
    try:
        return str(date(1970, 1, 1) + timedelta(days=days // 1))
    except OverflowError:
        return f"day {days:g}"


def _column_row(column: Report) -> list[str]:
    if column["kind"] == "category":
        values = _count(column["categories"], "value")
        treatment = "a category of their own"
    elif column["kind"] == "text":
        values = _count(column["terms"], "term")
        treatment = "with no terms"
    else:
        text = _day if column["kind"] == "date" else "{:.7g}".format
        values = f"{text(column['least'])} to {text(column['most'])}"
        treatment = "filled with the mean"
    remarks = list(column["remarks"])
    if column["missing"]:
        remarks.insert(0, f"{column['missing']:,} missing, {treatment}")
    return [column["name"], column["kind"], values, "; ".join(remarks)]


def _blank_row_lines(report: Report) -> Iterator[str]:
    if report.get("blank_rows"):
        yield f"  Skipped {_count(report['blank_rows'], 'blank or header row')}"


def _table_lines(description: Report) -> Iterator[str]:
    """Say how the training table was read, if the model came from one."""
    if "rows" not in description:
        return
    yield f"Read {_count(description['rows'], 'row')} of {description['file']}"
    if "features" in description:
        layout = "sparse" if description["sparse"] else "dense"
        yield f"  {_count(description['features'], 'feature')} of LIBSVM text, {layout}"
    columns = [_column_row(column) for column in description.get("columns", ())]
    yield from _shortened(aligned(columns), "columns")
    left_out = [
        f"  Left out {column['name']}: {column['reason']}"
        for column in description.get("left_out", ())
    ]
    yield from _shortened(left_out, "left out")
    if without_target := description.get("rows_without_target"):
        markers = description.get("target_markers")
        marked = f", or only {listed(markers)}; see --not-missing" if markers else ""
        yield f"  Left out {_count(without_target, 'row')} with no target{marked}"
    yield from _blank_row_lines(description)
    yield ""


def _settings(values: dict[str, object]) -> str:
    return ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}"
        for name, value in values.items()
    )


def _score_text(score: Report) -> str:
    rows = _count(score["rows"], "row")
    if "r2" in score:
        return f"R² {score['r2']:.4f}, root mean squared error {score['rmse']:.5g}, on {rows}"
    return (
        f"accuracy {score['accuracy']:.4f}, balanced {score['balanced_accuracy']:.4f}, on {rows} "
        f"(the commonest class has {score['commonest_share']:.4f})"
    )


def _target_text(description: Report) -> str:
    classes = ""
    if "classes" in description:
        labels = list(map(str, description["classes"]))
        classes = f"{len(labels)} classes: {listed(labels)}"
    if not description.get("target"):
        return classes
    target = f"{description['target']}, {classes or 'a number'}"
    return "; ".join([target, *description["target_remarks"]])


def _model_text(description: Report) -> str:
    changed = {name: description["parameters"][name] for name in description["changed_parameters"]}
    text = f"{description['model']}({_settings(changed)})"
    if reason := description.get("chosen_because"):
        text += f", chosen because {reason}"
    return text


def _size_text(description: Report) -> str:
    nouns = {"encoded_columns": "column", "support_vectors": "support vector"}
    return ", ".join(_count(description[key], nouns[key]) for key in nouns if description.get(key))


def _tuning_text(description: Report) -> str:
    if not (tuning := description.get("tuning")):
        return ""
    points = _count(len(tuning["results"]["mean_test_score"]), "point")
    score = f"{tuning['scoring']} {tuning['score']:.4f} over {tuning['folds']} folds"
    if "rows" in tuning:
        score += f" of {tuning['rows']:,} rows"
    return f"{_settings(tuning['best'])}: {score}, from {points}"


def _held_out_text(description: Report) -> str:
    if not description.get("target"):
        return ""
    return _score_text(description["held_out"]) if "held_out" in description else "no rows"


def _model_lines(description: Report) -> list[str]:
    """Give each fact about the model a line, unless the model has no such fact."""
    certificate = certificate_of(description)
    facts = {
        "Target": _target_text(description),
        "Model": _model_text(description),
        "Size": _size_text(description),
        "Tuned": _tuning_text(description),
        "Held out": _held_out_text(description),
        "Method": certificate.method,
        "Certificate": str(certificate),
    }
    return aligned([(title, text) for title, text in facts.items() if text], indent="")


def _coefficient_lines(description: Report) -> Iterator[str]:
    if "coefficients" not in description:
        return
    functions = description["coefficients"]
    titles = list(functions)[:SHOWN_OUTPUTS]
    shown = [functions[title] for title in titles]
    names = list(shown[0]["features"])
    rows = []
    if len(functions) > 1 or "classes" in description:
        rows.append(["", *titles])
    rows.append(["(intercept)", *(f"{function['intercept']: .7g}" for function in shown)])
    for name in names:
        rows.append([name, *(f"{function['features'][name]: .7g}" for function in shown)])
    heading = "Coefficients in each column's own unit (for dates, a day), strongest first"
    if zeros := description["encoded_columns"] - len(names):
        heading += f"; {zeros:,} more are zero"
    yield ""
    yield heading
    yield from _shortened(aligned(rows), "coefficients")
    if len(functions) > SHOWN_OUTPUTS:
        yield f"  … and {len(functions) - SHOWN_OUTPUTS:,} more functions; --json lists all."


def prediction_lines(summary: Report) -> Iterator[str]:
    yield f"Predicted {_count(summary['rows'], 'row')}"
    if summary["left_out"]:
        yield "  Left out the first cell of each row: its name, which has no header"
    yield from _blank_row_lines(summary)
    filled = [
        f"  {name}: {count:,} missing, filled with the mean"
        for name, count in summary["filled"].items()
    ]
    yield from _shortened(filled, "columns")
    unseen = [
        f"  {name}: {values['count']:,} unseen in training, such as {listed(values['examples'])}"
        for name, values in summary["unseen"].items()
    ]
    yield from _shortened(unseen, "columns")
    if summary["score"]:
        yield f"Score: {_score_text(summary['score'])}"
