"""The command `dualfit svm-predict`."""

from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from dualfit.cli.terminal import say

if TYPE_CHECKING:
    from dualfit.files.libsvm_model import LibsvmModel


def svm_predict(
    test_file: Path,
    model_file: Path,
    output_file: Path,
    probability: Annotated[
        int, typer.Option("-b", min=0, max=1, help="1 writes probability estimates too.")
    ] = 0,
    quiet: Annotated[bool, typer.Option("-q", help="Print nothing.")] = False,
) -> None:
    """Predict as LIBSVM's svm-predict does, from its model file or ours."""
    from dualfit.cli.libsvm_output import error_model
    from dualfit.files import libsvm_model_file
    from dualfit.files.atomic import check_outputs, replacing

    check_outputs([output_file], [test_file, model_file])
    model = libsvm_model_file.read(model_file)
    lines = []
    if probability and not model.has_estimates:
        raise ValueError(f"{model_file}: the model has no probability estimates. Train with -b 1.")
    if model.has_estimates and not probability:
        lines = ["Model supports probability estimates, but disabled in prediction."]
    elif model.sigma is not None:
        lines = error_model(model.sigma)
    with replacing(output_file) as output:
        lines += _predict(model, test_file, output, bool(probability) and model.sigma is None)
    if not quiet:
        say(*lines)


def _predict(
    model: "LibsvmModel", path: Path, output: IO[bytes], with_estimates: bool
) -> list[str]:
    """Write a line for each row of the file, and return the lines about the score."""
    from dualfit.cli.libsvm_prediction import predict, predict_probabilities
    from dualfit.files import libsvm_data
    from dualfit.files.libsvm_data import number_text
    from dualfit.files.sources import opened
    from dualfit.tabular.scores import Errors

    if with_estimates:
        if model.labels is None:
            header = "label normal outlier"
        else:
            labels = model.labels[model.precedence].tolist()
            header = " ".join(["labels", *map(number_text, labels)])
        output.write(f"{header}\n".encode())
    errors = Errors()
    correct = 0
    with opened(path) as file:
        for y, X, _ in libsvm_data.blocks(file, path):
            if with_estimates:
                predicted, estimates = predict_probabilities(model, X)
                line = "{}" + " {:g}" * estimates.shape[1]
                texts = map(number_text, predicted.tolist())
                lines = map(line.format, texts, *estimates.T.tolist())
            else:
                predicted = predict(model, X)
                lines = map(number_text, predicted.tolist())
            output.write(("\n".join(lines) + "\n").encode())
            errors += Errors.of(y[:, 0], predicted)
            correct += int((predicted == y[:, 0]).sum())
    if not errors.count:
        raise ValueError(f"{path}: the file has no rows.")
    if model.kind.endswith("svr"):
        return [
            f"Mean squared error = {errors.mean_square:g} (regression)",
            f"Squared correlation coefficient = {errors.squared_correlation:g} (regression)",
        ]
    percent = 100 * correct / errors.count
    return [f"Accuracy = {percent:g}% ({correct}/{errors.count}) (classification)"]
