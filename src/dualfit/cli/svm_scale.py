"""The command `dualfit svm-scale`."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from dualfit.files.libsvm_ranges import Extent, Scaling

DEFAULT_LOWER = -1.0
DEFAULT_UPPER = 1.0
SHOWN_FEATURES = 5  # in a warning, which then fits on a line or two
NOTABLE_GROWTH = 1.5  # of the stored values: less is not worth a warning


def svm_scale(
    data_file: Annotated[Path, typer.Argument(help="LIBSVM text, packed or not.")],
    lower: Annotated[
        float | None, typer.Option("-l", metavar="LOWER", help="The features' lower limit (-1).")
    ] = None,
    upper: Annotated[
        float | None, typer.Option("-u", metavar="UPPER", help="The features' upper limit (1).")
    ] = None,
    label_limits: Annotated[
        tuple[float, float] | None,
        typer.Option("-y", metavar="LOWER UPPER", help="Scale the labels too, to these limits."),
    ] = None,
    save: Annotated[
        Path | None, typer.Option("-s", metavar="FILE", help="Save the ranges in this file.")
    ] = None,
    restore: Annotated[
        Path | None, typer.Option("-r", metavar="FILE", help="Use the ranges that -s saved.")
    ] = None,
) -> None:
    """Scale as LIBSVM's svm-scale does, onto standard output.

    \b
    dualfit svm-scale -s range train > train.scale
    dualfit svm-scale -r range test > test.scale
    """
    if save is not None and restore is not None:
        raise ValueError("-s saves new ranges and -r uses old ones, so give only one of them.")
    limits = (DEFAULT_LOWER if lower is None else lower, DEFAULT_UPPER if upper is None else upper)
    if restore is None:
        _check_limits("-l and -u", *limits)
    if label_limits is not None:
        _check_limits("-y", *label_limits)
    from dualfit.files.atomic import check_outputs

    check_outputs([save], [data_file])

    from dualfit.files import libsvm_data, libsvm_ranges
    from dualfit.files.libsvm_ranges import Interval, Scaling
    from dualfit.files.libsvm_scaled import ScaledWriter
    from dualfit.files.sources import as_plain_file
    from dualfit.runtime.warning import warn

    saved = None if restore is None else libsvm_ranges.read(restore)
    # Two passes need little memory, and a faulty line is found before anything is written.
    with as_plain_file(data_file) as plain, plain.open("rb") as file:
        extent = libsvm_ranges.measure(libsvm_data.blocks(file, data_file), data_file)
        scaling = saved or Scaling(extent.features.varying(), Interval(*limits))
        if label_limits is not None and scaling.labels is None:
            scaling = scaling._replace(labels=extent.labels, label_limits=Interval(*label_limits))
        _check_finite(scaling, extent, data_file)
        if saved is not None:
            for remark in _remarks(saved, extent, lower, upper, label_limits):
                warn(f"{restore} {remark}")
        if save is not None:
            libsvm_ranges.write(scaling, save)
        file.seek(0)
        writer = ScaledWriter(scaling, sys.stdout.buffer)
        for lines in libsvm_data.blocks(file, data_file):
            writer.write(lines)
    sys.stdout.buffer.flush()
    if writer.n_values > NOTABLE_GROWTH * extent.n_values and scaling.limits.low and not restore:
        warn(
            f"Scaling turned {extent.n_values:,} stored values into {writer.n_values:,}. "
            "With -l 0, features that are never negative stay sparse."
        )


def _check_limits(flags: str, lower: float, upper: float) -> None:
    if not 0 < upper - lower < math.inf:
        raise ValueError(
            f"{flags} must give a finite lower limit and a greater upper limit, "
            f"not {lower:g} and {upper:g}."
        )


def _remarks(
    saved: "Scaling",
    extent: "Extent",
    lower: float | None,
    upper: float | None,
    label_limits: tuple[float, float] | None,
) -> list[str]:
    """Say where a range file does not go with the data or the flags."""
    import numpy as np

    from dualfit.runtime.text import plural

    remarks = []
    unseen = np.setdiff1d(extent.features.varying().indices, saved.features.indices).tolist()
    if unseen:
        names = ", ".join(map(str, unseen[:SHOWN_FEATURES]))
        if len(unseen) > SHOWN_FEATURES:
            names += f" and {len(unseen) - SHOWN_FEATURES:,} more"
        features = plural("feature", len(unseen))
        remarks.append(f"has no range for {features} {names}, which the output leaves out.")
    if lower not in (None, saved.limits.low) or upper not in (None, saved.limits.high):
        remarks.append(
            "has the limits {:g} and {:g}, which override -l and -u.".format(*saved.limits)
        )
    if label_limits is not None and saved.label_limits is None:
        remarks.append("has no range of labels, so -y uses that of these rows, not of training.")
    elif label_limits not in (None, saved.label_limits):
        remarks.append("has other limits for the labels, which override -y.")
    return remarks


def _check_finite(scaling: "Scaling", extent: "Extent", path: Path) -> None:
    """Refuse to write an infinity. Scaling is monotonic, so it is enough to try the extremes."""
    import numpy as np

    if not np.isfinite(scaling.of_labels(np.array(extent.labels))).all():
        raise ValueError(
            f"{path}: the labels cannot be scaled, since their saved range is empty or too small."
        )
    known, least, most = scaling.features
    _, places, own = np.intersect1d(known, extent.features.indices, return_indices=True)
    extremes = np.zeros((3, len(known)))  # a row may also leave the feature out
    extremes[0, places] = extent.features.least[own]
    extremes[1, places] = extent.features.most[own]
    is_finite = np.isfinite(scaling.of_features(extremes, slice(None))).all(axis=0)
    with np.errstate(over="ignore"):
        is_finite &= np.isfinite((most - least) * (scaling.limits.high - scaling.limits.low))
    if not is_finite.all():
        raise ValueError(f"{path}: scaling feature {known[is_finite.argmin()]} would overflow.")
