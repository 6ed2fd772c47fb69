"""Name what is suspect about a fit, and the flag that mends it."""

import shlex
from collections.abc import Iterator, Sequence

from dualfit.tabular import suspects
from dualfit.tabular.model import TableModel
from dualfit.tabular.report import Report
from dualfit.tabular.suspects import Sample
from dualfit.tabular.table import listed, name_key

CLEAR_GAIN = 2  # standard errors, which chance passes once in forty times
SHOWN_COLUMNS = 5  # in one remark


def remarks_on(model: TableModel, sample: Sample | None, numeric: Sequence[str]) -> list[Report]:
    """Return the remarks, the gravest first. The user has vouched for the `numeric` columns."""
    if sample is None:
        return list(_on_score(model))
    leaks = list(_on_leaks(sample))
    settled = {*map(name_key, numeric), *(name_key(n) for leak in leaks for n in leak["columns"])}
    return [*leaks, *_on_score(model), *_on_codes(sample, settled)]


def _remark(kind: str, columns: list[str], text: str) -> Report:
    return {"kind": kind, "columns": columns, "text": text}


def _flags(flag: str, columns: list[str]) -> str:
    flags = " ".join(f"{flag} {shlex.quote(name)}" for name in columns[:SHOWN_COLUMNS])
    return f"{flags} and so on" if columns[SHOWN_COLUMNS:] else flags


def _on_score(model: TableModel) -> Iterator[Report]:
    score = model.report.get("held_out")
    if score is None:
        return
    metric = score["metric"]
    gain = score[metric] - score["trivial"][metric]
    trivial = score["trivial"]["prediction"]
    if metric == "r2":
        trivial = "the mean"
        gain = min(gain, score["r2"])  # after a drift, even a poor model beats the old mean
    else:
        trivial = listed([trivial])
    if not (gain <= 0 or gain <= CLEAR_GAIN * score["gain_error"]):
        return
    verdict = "no better" if gain <= 0 else "not clearly better"
    if gain > 0 and score[metric] + CLEAR_GAIN * score["error"] >= 1:
        advice = "So few rows are held out that the score says little: raise --holdout."
    elif metric == "balanced_accuracy" and not model.report.get("balanced"):
        advice = "The classes are skewed: try --set class_weight=balanced."
    elif "comparison" not in model.report:
        advice = "Try --model best."
    else:
        advice = "None of the models did better, so these columns may not hold the answer."
    if metric == "r2" and score["r2"] <= 0 < score["r2"] - score["trivial"]["r2"]:
        text = "The model is no better than the held-out rows' own mean."
    else:
        text = f"The model is {verdict} than always predicting {trivial}."
    yield _remark("trivial", [], f"{text} {advice}")


def _on_leaks(sample: Sample) -> Iterator[Report]:
    n_features = len(sample.schema.features)
    columns = suspects.leaks(sample)
    if columns:
        each = "" if len(columns) == 1 else "Each of "
        finding = f"{each}{listed(columns)} alone gives the target almost exactly"
    else:
        columns = suspects.terms_of_target(sample)
        finding = f"The target is exactly a weighted sum of {listed(columns)}"
    # If every column does so, the table states a law, and nothing would be left to fit on.
    if 0 < len(columns) < n_features:
        yield _remark(
            "leak",
            columns,
            f"{finding}, which suggests a leak. If that is not known when you predict, "
            f"pass {_flags('--ignore', columns)}.",
        )


def _on_codes(sample: Sample, settled: set[str]) -> Iterator[Report]:
    found = dict.fromkeys(suspects.named_as_codes(sample) + suspects.acting_as_codes(sample))
    if columns := [name for name in found if name_key(name) not in settled]:
        yield _remark(
            "codes",
            columns,
            f"The whole numbers in {listed(columns)} look like codes, but are fitted as amounts. "
            f"Pass {_flags('--categorical', columns)}, or --numeric if they are amounts.",
        )
