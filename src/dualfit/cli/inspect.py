"""The command `dualfit inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from dualfit.cli import options


def inspect(
    model: Annotated[Path, typer.Argument(help="From dualfit fit, dualfit.save or svm-train.")],
    json: options.Json = False,
) -> None:
    """Show what a saved model is, and how it was fitted."""
    from dualfit.files import libsvm_model_file

    if libsvm_model_file.is_one(model):
        from dualfit.cli import libsvm_description

        libsvm_description.show(libsvm_model_file.read(model), json)
        return

    from dualfit.cli import report
    from dualfit.cli.description import describe
    from dualfit.files.model_file import load

    loaded = load(model)
    try:
        report.show(describe(loaded), json)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{model}: the model file's report is damaged: {error!r}.") from None
