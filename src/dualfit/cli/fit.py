"""The command `dualfit fit`."""

import ast
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer.models import OptionInfo

from dualfit.cli import options

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": float("inf")}


def _column_option(help: str) -> OptionInfo:
    return typer.Option(metavar="COLUMN", help=help)


def fit(
    context: typer.Context,
    data: Annotated[
        Path,
        typer.Argument(
            help="CSV, TSV, Excel, Parquet, ARFF, JSON lines or LIBSVM text, packed or not; "
            "a folder; 'parts/*.csv'; or - for standard input."
        ),
    ],
    target: Annotated[str | None, _column_option("The column to predict.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the model here.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="svc, nu-svc, linear-svc, ridge-classifier, ridge, linear-regression, lasso, "
            "elastic-net, kernel-ridge, svr, nu-svr, linear-svr or one-class-svm. "
            "best compares the suitable ones. By default, an SVM for labels and ridge for numbers.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="A parameter, such as C=10, or values to try, such as C=1,10,100.",
        ),
    ] = None,
    tune: Annotated[
        bool, typer.Option("--tune", help="Choose parameters by cross-validation.")
    ] = False,
    log_target: Annotated[
        bool,
        typer.Option("--log-target", help="Fit the target's logarithm; predict in its unit."),
    ] = False,
    time: Annotated[str | None, _column_option("Hold out the latest rows, by this column.")] = None,
    group: Annotated[str | None, _column_option("Hold out whole groups of this column.")] = None,
    probability: Annotated[
        bool, typer.Option("--probability", help="Calibrate probabilities.")
    ] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw the model, as PNG, SVG or PDF.")] = None,
    holdout: Annotated[
        float, typer.Option(min=0, max=0.9, metavar="SHARE", help="Of the rows, for the score.")
    ] = 0.2,
    seed: Annotated[
        int,
        typer.Option(
            min=0, max=2**32 - 1, metavar="N", help="For the held-out rows and the folds."
        ),
    ] = 0,
    no_scale: Annotated[
        bool, typer.Option("--no-scale", help="Leave numbers in their units.")
    ] = False,
    ignore: Annotated[list[str] | None, _column_option("Leave this column out.")] = None,
    categorical: Annotated[
        list[str] | None, _column_option("Read this column as categories.")
    ] = None,
    numeric: Annotated[list[str] | None, _column_option("Read this column as numbers.")] = None,
    text: Annotated[list[str] | None, _column_option("Read this column as free text.")] = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8",
    no_header: options.NoHeader = False,
    no_quotes: options.NoQuotes = False,
    missing: options.Missing = None,
    not_missing: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="A marker, such as NA, that is a value here."),
    ] = None,
    day_first: options.DayFirst = None,
    keep_totals: options.KeepTotals = False,
    device: Annotated[
        str, typer.Option(metavar="cpu|cuda", help="cuda has yet to be tried on a GPU.")
    ] = "cpu",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Fit on this Dask cluster.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Fit a model to a table, score it and save it."""
    from dualfit.files.atomic import check_outputs
    from dualfit.files.folders import matching

    check_outputs([output, plot], matching(data))
    parameters = dict(map(_setting, settings or ()))
    dialect = options.dialect(context)

    from dualfit.cli import picture, report
    from dualfit.cli.description import describe
    from dualfit.files.model_file import save
    from dualfit.files.table_files import TableFiles
    from dualfit.runtime.cluster import connected
    from dualfit.runtime.progress import command_bar
    from dualfit.tabular.proofreading import naming_all_words
    from dualfit.tabular.reader import Roles
    from dualfit.tabular.request import Request
    from dualfit.tabular.training import fit_table

    if plot is not None:
        picture.check(plot)
    roles = Roles(target, categorical or (), numeric or (), ignore or (), text or (), keep_totals)
    if probability:
        parameters["probability"] = True
    if device != "cpu":
        parameters["device"] = device
    request = Request(
        model,
        parameters,
        tunes=tune,
        holdout=holdout,
        seed=seed,
        scales=not no_scale,
        verbose=sys.stderr.isatty(),
        logs_target=log_target,
        time=time,
        group=group,
        numeric=roles.numeric,
    )
    names = [*roles.names, *filter(None, [time, group])]
    features = roles._replace(ignored=[*roles.ignored, *filter(None, [group])])
    with (
        command_bar("reading", request.verbose),
        TableFiles(data, dialect, names) as table,
        naming_all_words(table, features),
        connected(scheduler),
    ):
        outcome = fit_table(table, roles, request)
    if output is not None:
        save(outcome.model, output)
    report.show(describe(outcome.model) | {"output": output and str(output)}, json)
    if plot is not None:
        picture.draw(outcome, plot)


def _setting(text: str) -> tuple[str, object]:
    """Parse one NAME=VALUE. A value that is no Python literal is text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and value):
        raise ValueError(f"--set takes NAME=VALUE, such as C=10. Got {text!r}.")
    try:
        parsed = _WORDS[value.lower()] if value.lower() in _WORDS else ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return name, value
    return name, list(parsed) if isinstance(parsed, tuple) else parsed
