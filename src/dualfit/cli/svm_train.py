"""The command `dualfit svm-train`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

from dualfit.cli.terminal import say

if TYPE_CHECKING:
    from dualfit.cli.libsvm_training import Recipe

USAGE = "[OPTIONS] TRAINING_FILE [MODEL_FILE]"
TINY = 1e-300  # as a least value, it means "above 0"
HUGE = 1e300  # as a limit, it means "any finite number"


class Flag(NamedTuple):
    """One of svm-train's options: its name in a `Recipe`, and the values that it may have."""

    name: str
    kind: type
    least: float = -HUGE
    most: float = HUGE
    # The option that decides whether this one is used, and the values with which it is.
    used_with: tuple[str, tuple[int, ...]] | None = None


FLAGS = {
    "-s": Flag("svm_type", int, 0, 4),
    "-t": Flag("kernel_type", int, 0, 4),
    "-d": Flag("degree", int, 0, 2**31 - 2, used_with=("-t", (1,))),
    "-g": Flag("gamma", float, 0, used_with=("-t", (1, 2, 3))),
    "-r": Flag("coef0", float),
    "-c": Flag("C", float, TINY, used_with=("-s", (0, 3, 4))),
    "-n": Flag("nu", float, TINY, 1, used_with=("-s", (1, 2, 4))),
    "-p": Flag("epsilon", float, 0, used_with=("-s", (3,))),
    "-m": Flag("cache_size", float, TINY),
    "-e": Flag("tol", float, TINY),
    "-h": Flag("shrinking", int, 0, 1),
    "-b": Flag("probability", int, 0, 1),
    "-v": Flag("folds", int, 2),
}
WEIGHT = Flag("weight", float, 0, used_with=("-s", (0,)))
LABEL = Flag("label", float)
DEFAULTS = {"-s": "0", "-t": "2"}


def svm_train(context: typer.Context) -> None:
    """Train as LIBSVM's svm-train does, with its flags and its model file.

    \b
    -s type       0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR,
                  4 nu-SVR
    -t kernel     0 linear, 1 polynomial, 2 RBF (default), 3 sigmoid,
                  4 precomputed
    -d degree     of the polynomial (3)
    -g gamma      in the kernel (1 / features)
    -r coef0      in the kernel (0)
    -c cost       C (1)
    -n nu         (0.5)
    -p epsilon    of epsilon-SVR's tube (0.1)
    -m megabytes  of kernel cache (100)
    -e tolerance  (0.001)
    -h 0|1        shrinking (1)
    -b 0|1        probability estimates (0)
    -wi weight    multiplies C for the class labelled i, in C-SVC (1); it may be 0
    -v n          cross-validate on n folds, and write no model
    -q            quiet
    """
    options, files = _parse(context.args)
    is_quiet = options.pop("quiet", False)
    folds = options.pop("folds", None)
    from dualfit.files.atomic import check_outputs

    output = files[1] if len(files) == 2 else f"{Path(files[0]).name}.model"
    check_outputs([] if folds else [output], files[:1])

    from dualfit.cli.libsvm_training import Recipe
    from dualfit.files import libsvm_data, libsvm_model_file

    recipe = Recipe(libsvm_data.read(files[0]), files[0], **options)
    if folds:
        _cross_validate(recipe, folds)
        return
    model, lines = recipe.train()
    libsvm_model_file.write(model, output)
    if not is_quiet:
        say(*lines)


def _cross_validate(recipe: "Recipe", folds: int) -> None:
    from dualfit.tabular.scores import Errors

    predicted = recipe.held_out(folds)
    y = recipe.y
    if recipe.kind.endswith("svr"):
        errors = Errors.of(y, predicted)
        say(f"Cross Validation Mean squared error = {errors.mean_square:g}")
        say(f"Cross Validation Squared correlation coefficient = {errors.squared_correlation:g}")
    else:
        say(f"Cross Validation Accuracy = {100 * (predicted == y).mean():g}%")


def _value(flag: str, text: str, rule: Flag) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not rule.least <= value <= rule.most or (rule.kind is int and value % 1):
        raise ValueError(f"{flag} ({rule.name}) must be {_allowed(rule)}, not {text!r}.")
    return rule.kind(value)


def _allowed(rule: Flag) -> str:
    words = "a whole number" if rule.kind is int else "a number"
    if rule.least == TINY:
        words += " above 0"
    elif rule.least >= 0:
        words += f" from {rule.least}"
    if rule.most < HUGE:
        words += f" up to {rule.most}"
    return words


def _parse(arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the options and the files.

    As in LIBSVM, the last of a repeated flag counts, but repeated weights multiply.
    """
    options: dict[str, Any] = {"weights": {}}
    texts = dict(DEFAULTS)
    weights = []
    files = []
    words = iter(arguments)
    for word in words:
        if word == "-q":
            options["quiet"] = True
        elif word in FLAGS:
            texts[word] = next(words, "")
        elif word.startswith("-w"):
            weights.append((word, next(words, "")))
        elif word.startswith("-"):
            raise ValueError(f"Unknown option {word}. See dualfit svm-train --help.")
        else:
            files.append(word)

    def is_used(rule: Flag) -> bool:
        if rule.used_with is None:
            return True
        flag, values = rule.used_with
        return _value(flag, texts[flag], FLAGS[flag]) in values

    def checked(flag: str, text: str, rule: Flag) -> float:
        """Read a value. One that is not used may be any number."""
        return _value(flag, text, rule if is_used(rule) else Flag(rule.name, float))

    for flag, text in texts.items():
        value = checked(flag, text, FLAGS[flag])
        if is_used(FLAGS[flag]):
            options[FLAGS[flag].name] = value
    for flag, text in weights:
        label = _value("-wi", flag[2:], LABEL)
        options["weights"][label] = options["weights"].get(label, 1.0) * checked(flag, text, WEIGHT)
    if len(files) not in (1, 2):
        raise ValueError(f"Usage: dualfit svm-train {USAGE}. See --help for the options.")
    return options, files
