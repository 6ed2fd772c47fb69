"""What `dualfit inspect` says of a LIBSVM model file."""

import itertools
import textwrap
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from dualfit.cli.terminal import aligned, say, say_json
from dualfit.data.layout import without_empty_columns
from dualfit.files.libsvm_data import number_text
from dualfit.files.libsvm_model import KINDS, LibsvmModel
from dualfit.files.libsvm_model_file import KERNEL_PARAMETERS
from dualfit.runtime.text import plural
from dualfit.solvers.svm.one_vs_one import by_pair
from dualfit.tabular.report import Report

MODELS = dict(zip(KINDS, ("SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"), strict=True))
LINE_WIDTH = 80
TITLE_WIDTH = len("Support vectors  ")
SHOWN_CLASSES = 30  # of a longer list, which would fill the screen
SHOWN_WEIGHTS = 20  # likewise


def describe(model: LibsvmModel) -> Report:
    """Return what the file holds, under the names that describe dualfit's own models."""
    kernel = model.kernel
    settings = {name: getattr(kernel, name) for name in KERNEL_PARAMETERS.get(kernel.name, ())}
    found: Report = {
        "format": "libsvm",
        "model": MODELS[model.kind],
        "parameters": {"kernel": kernel.name, **settings},
        "support_vectors": len(model.coefficients),
        "probability": model.has_estimates,
        "certificate": None,
    }
    if kernel.name != "precomputed":
        found["features"] = len(np.unique(model.vectors.indices))
    if model.labels is not None:
        found["classes"] = list(map(number_text, model.labels.tolist()))
        found["support_vectors_by_class"] = model.counts.tolist()
    if kernel.name == "linear" and len(model.intercepts):
        found["coefficients"] = dict(_planes(model, found.get("classes")))
        if len(model.counts) == 2:
            (plane,) = found["coefficients"].values()
            norm = float(np.linalg.norm(list(plane["features"].values())))
            found["margin"] = 2 / norm if norm else np.inf
    return found


def _planes(model: LibsvmModel, classes: list[str] | None) -> Iterator[tuple[str, Report]]:
    """Yield each linear function's name, with its weights by index from the largest down."""
    if classes is None:
        names = ["value"]
    elif len(classes) == 2:
        names = [f"{classes[1]} against {classes[0]}"]
    else:
        names = [f"{a} against {b}" for a, b in itertools.combinations(classes, 2)]
    used, (vectors,) = without_empty_columns(model.vectors)
    W = sparse.csr_array(by_pair(model.coefficients, model.classes).T) @ vectors
    for k, name in enumerate(names):
        w = W[[k]]
        order = np.argsort(-abs(w.data), kind="stable")
        indices = w.indices[order] if used is None else used[w.indices[order]]
        weights = dict(zip(map(str, indices.tolist()), w.data[order].tolist(), strict=True))
        yield name, {"intercept": float(model.intercepts[k]), "features": weights}


def _facts(found: Report) -> dict[str, str]:
    settings = ", ".join(
        f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value!r}"
        for name, value in found["parameters"].items()
    )
    facts = {"Model": f"{found['model']}({settings}), in LIBSVM's format"}
    vectors = f"{found['support_vectors']:,}"
    if count := found.get("features"):
        vectors += f", on {count:,} {plural('feature', count)}"
    if "classes" in found:
        more = ", …" if len(found["classes"]) > SHOWN_CLASSES else ""
        counts = map(str, found["support_vectors_by_class"][:SHOWN_CLASSES])
        facts["Classes"] = ", ".join(found["classes"][:SHOWN_CLASSES]) + more
        vectors += f"; by class {', '.join(counts)}{more}"
    facts["Support vectors"] = vectors
    if "margin" in found:
        facts["Margin"] = f"{found['margin']:.6g} wide"
    facts["Probabilities"] = "yes, with svm-predict -b 1" if found["probability"] else "no"
    facts["Certificate"] = "none: the format keeps neither that, nor C, nu or epsilon"
    return facts


def _weight_lines(planes: Report) -> Iterator[str]:
    yield ""
    if len(planes) > 1:
        yield f"--json lists the coefficients of the {len(planes):,} pairs of classes."
        return
    ((name, plane),) = planes.items()
    weights = [("(intercept)", plane["intercept"]), *plane["features"].items()]
    yield f"Coefficients by feature index, largest first: {name}"
    yield from aligned([(index, f"{weight: .7g}") for index, weight in weights[:SHOWN_WEIGHTS]])
    if len(weights) > SHOWN_WEIGHTS:
        yield f"  … and {len(weights) - SHOWN_WEIGHTS:,} more; --json lists all."


def show(model: LibsvmModel, as_json: bool) -> None:
    found = describe(model)
    if as_json:
        say_json(found)
        return
    for title, text in _facts(found).items():
        line = title.ljust(TITLE_WIDTH) + text
        say(*textwrap.wrap(line, LINE_WIDTH, subsequent_indent=" " * TITLE_WIDTH))
    if "coefficients" in found:
        say(*_weight_lines(found["coefficients"]))
