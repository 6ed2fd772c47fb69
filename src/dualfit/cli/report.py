"""Put the description of a model, or the summary of its predictions, into lines for a person."""

from collections.abc import Iterator
from datetime import date, timedelta

from dualfit.cli.coefficient_report import coefficient_lines
from dualfit.cli.description import certificate_of
from dualfit.cli.score_report import comparison_lines, held_out_lines, score_lines
from dualfit.cli.terminal import aligned, say_json, tell
from dualfit.cli.wording import count, settings, shortened
from dualfit.tabular.report import Report
from dualfit.tabular.table import listed


def show(description: Report, as_json: bool) -> None:
    if as_json:
        say_json(description)
        return
    tell(
        *_table_lines(description),
        *_model_lines(description),
        *comparison_lines(description),
        *held_out_lines(description),
        *coefficient_lines(description),
        *_remark_lines(description),
    )
    if "output" in description:
        output = description["output"]
        tell("", f"Saved as {output}" if output else "Not saved: --output names the file.")


def _day(days: float) -> str:
    try:
        return str(date(1970, 1, 1) + timedelta(days=days // 1))
    except OverflowError:
        return f"day {days:g}"


def _range(column: Report) -> str:
    text = _day if column["kind"] == "date" else "{:.7g}".format
    return f"{text(column['least'])} to {text(column['most'])}"


def _column_row(column: Report) -> list[str]:
    if column["kind"] == "category":
        values = count(column["categories"], "value")
        treatment = "a category of their own"
    elif column["kind"] == "text":
        values = count(column["terms"], "term")
        treatment = "with no terms"
    else:
        values = _range(column)
        treatment = "filled with the mean"
    remarks = list(column["remarks"])
    if column["missing"]:
        remarks.insert(0, f"{column['missing']:,} missing, {treatment}")
    return [column["name"], column["kind"], values, "; ".join(remarks)]


def _blank_row_lines(report: Report) -> Iterator[str]:
    if report.get("blank_rows"):
        yield f"  Skipped {count(report['blank_rows'], 'blank or header row')}"


def _table_lines(description: Report) -> Iterator[str]:
    """Say how the training table was read, if the model came from one."""
    if "rows" not in description:
        return
    yield f"Read {count(description['rows'], 'row')} of {description['file']}"
    if "features" in description:
        layout = "sparse" if description["sparse"] else "dense"
        yield f"  {count(description['features'], 'feature')} of LIBSVM text, {layout}"
    columns = [_column_row(column) for column in description.get("columns", ())]
    yield from shortened(columns, "columns", aligned)
    left_out = [
        f"  Left out {column['name']}: {column['reason']}"
        for column in description.get("left_out", ())
    ]
    yield from shortened(left_out, "left out", list)
    if without_target := description.get("rows_without_target"):
        markers = description.get("target_markers")
        marked = f", or only {listed(markers)}; see --not-missing" if markers else ""
        yield f"  Left out {count(without_target, 'row')} with no target{marked}"
    yield from _blank_row_lines(description)
    yield ""


def _target_text(description: Report) -> str:
    classes = ""
    if "classes" in description:
        labels = list(map(str, description["classes"]))
        classes = f"{len(labels)} classes: {listed(labels)}"
    if not description.get("target"):
        return classes
    target = f"{description['target']}, {classes or 'a number'}"
    remarks = list(description["target_remarks"])
    if description.get("log_target"):
        remarks.append(
            "its logarithm is fitted, but predictions and held-out scores are in its unit"
        )
    return "; ".join([target, *remarks])


def _model_text(description: Report) -> str:
    changed = {name: description["parameters"][name] for name in description["changed_parameters"]}
    text = f"{description['model']}({settings(changed)})"
    if reason := description.get("chosen_because"):
        text += f", chosen because {reason}"
    return text


def _weights_text(description: Report) -> str:
    if not description.get("balanced"):
        return ""
    return "balanced, so that a rare class counts as much as a common one"


def _size_text(description: Report) -> str:
    nouns = {
        "encoded_columns": "column",
        "support_vectors": "support vector",
        "landmarks": "landmark",
    }
    sizes = [count(description[key], nouns[key]) for key in nouns if description.get(key)]
    if "support_share" in description:
        sizes.append(f"about {description['support_share']:.1%} of the rows are support vectors")
    return ", ".join(sizes)


def _margin_text(description: Report) -> str:
    if "margins" not in description:
        return ""
    widths = description["margins"].values()
    text = f"{min(widths):.4g}"
    if len(widths) > 1:
        text += f" to {max(widths):.4g} over {len(widths):,} machines"
    return f"2 / ‖w‖ = {text}" + (
        ", in the units of the encoded columns" if "rows" in description else ""
    )


def _tuning_text(description: Report) -> str:
    if not (tuning := description.get("tuning")):
        return ""
    points = count(len(tuning["results"]["mean_test_score"]), "point")
    is_leave_one_out = tuning["folds"] == tuning.get("rows")
    folds = "by leave-one-out" if is_leave_one_out else f"over {count(tuning['folds'], 'fold')}"
    if "rows" in tuning:
        folds += f" of {tuning['rows']:,} rows"
    split = description.get("split", {"kind": "random"})
    if split["kind"] != "random":
        folds += f", split by {split['column']}"
    of = " of the logarithm" if description.get("log_target") else ""
    score = f"{tuning['scoring']}{of} {tuning['score']:.4f}"
    return f"{settings(tuning['best'])}: {score} {folds}, from {points}"


def _model_lines(description: Report) -> list[str]:
    """Give each fact about the model a line, unless the model has no such fact."""
    certificate = certificate_of(description)
    facts = {
        "Target": _target_text(description),
        "Model": _model_text(description),
        "Classes": _weights_text(description),
        "Size": _size_text(description),
        "Margin": _margin_text(description),
        "Tuned": _tuning_text(description),
        "Method": certificate.method,
        "Certificate": str(certificate),
    }
    return aligned([(title, text) for title, text in facts.items() if text], indent="")


def _remark_lines(description: Report) -> Iterator[str]:
    if remarks := description.get("remarks"):
        yield ""
        yield "Remarks"
        yield from (f"  - {remark['text']}" for remark in remarks)


def _totals_lines(totals: Report) -> Iterator[str]:
    treatments = {"skipped": "No prediction for", "unscored": "Left out of the score"}
    for key, treatment in treatments.items():
        if places := totals[key]:
            rows = count(len(places), "row")
            yield f"  {treatment} {rows} of totals, first at {places[0]}; see --keep-totals"


def prediction_lines(summary: Report) -> Iterator[str]:
    yield f"Predicted {count(summary['rows'], 'row')}"
    if summary["left_out"]:
        yield "  Left out the first cell of each row: its name, which has no header"
    yield from _blank_row_lines(summary)
    yield from _totals_lines(summary["totals"])
    filled = [
        f"  {name}: {number:,} missing, filled with the mean"
        for name, number in summary["filled"].items()
    ]
    yield from shortened(filled, "columns", list)
    unseen = [
        f"  {name}: {values['count']:,} unseen in training, such as {listed(values['examples'])}"
        for name, values in summary["unseen"].items()
    ]
    yield from shortened(unseen, "columns", list)
    far = [
        f"  {name}: {values['count']:,} far outside the training range, {_range(values)}"
        for name, values in summary["far"].items()
    ]
    yield from shortened(far, "columns", list)
    if summary["score"]:
        yield f"Score on {count(summary['score']['rows'], 'row')}"
        yield from score_lines(summary["score"])
