"""The command `dualfit predict`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dualfit.cli import options
from dualfit.cli.terminal import say_json, tell

if TYPE_CHECKING:
    from dualfit.tabular.table import Table


def predict(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(help="From dualfit fit, or from dualfit.save.")],
    data: Annotated[Path, typer.Argument(help="A table with the model's columns, in any order.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the CSV here, not to standard output."),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy this column to the output.")
    ] = None,
    keep_all: Annotated[
        bool, typer.Option("--keep-all", help="Copy every column to the output.")
    ] = False,
    decision: Annotated[
        bool, typer.Option("--decision", help="Write a classifier's decision values too.")
    ] = False,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8",
    no_header: options.NoHeader = False,
    no_quotes: options.NoQuotes = False,
    missing: options.Missing = None,
    day_first: options.DayFirst = None,
    keep_totals: options.KeepTotals = False,
    json: options.Json = False,
) -> None:
    """Predict for each row of a table, and score if it has the target."""
    from dualfit.files.atomic import check_outputs, replacing
    from dualfit.files.folders import matching

    check_outputs([output], [model, *matching(data)])

    from dualfit.cli import report
    from dualfit.files import predictions
    from dualfit.files.model_file import load
    from dualfit.files.table_files import TableFiles
    from dualfit.runtime import progress
    from dualfit.runtime.threads import stream_map, thread_count
    from dualfit.tabular.prediction import Predictor, Wanted, expected
    from dualfit.tabular.proofreading import naming_all_words
    from dualfit.tabular.tally import Tally

    loaded = load(model)
    schema = expected(loaded)
    names = [feature.name for feature in schema.features]
    names += keep or ()
    sink = contextlib.nullcontext(sys.stdout.buffer) if output is None else replacing(output)
    # A bar would be drawn over the predictions if both went to the terminal.
    has_bar = sys.stderr.isatty() and not (output is None and sys.stdout.isatty())
    with (
        progress.command_bar("predicting", has_bar),
        TableFiles(data, options.dialect(context, schema), names) as table,
        naming_all_words(table, schema),
        sink as file,
    ):
        wanted = Wanted(keep or (), keep_all, decision, keep_totals)
        predictor = Predictor(loaded, table.head(), wanted)
        total = Tally()
        header = predictions.header_text(predictor.names)

        def predict_batch(batch: "Table") -> tuple[bytes, Tally]:
            columns, tally = predictor(batch)
            return predictions.rows_text(list(map(predictions.as_field, columns))), tally

        for text, tally in stream_map(predict_batch, table.batches(), thread_count()):
            predictions.write(file, header + text)
            header = b""
            total.include(tally)
            progress.note(f"{total.rows:,} rows")
        file.flush()
        summary = total.conclude(predictor.ranges()) | {"blank_rows": table.blank_rows}
    if json:
        say_json(summary, error=output is None)
    else:
        tell(*report.prediction_lines(summary), error=output is None)
