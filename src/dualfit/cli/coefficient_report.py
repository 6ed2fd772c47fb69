"""The lines of a report that give a linear model's coefficients."""

import math
from collections.abc import Iterator

from dualfit.cli.terminal import aligned
from dualfit.cli.wording import shortened
from dualfit.tabular.report import Report
from dualfit.tabular.table import listed

SHOWN_COEFFICIENTS = 20  # which leaves the score on the screen
SHOWN_OUTPUTS = 4  # columns of coefficients, which then leave room for the names
EFFECT = "  effect: how far the column moves the {} from its mean, on average"


def coefficient_lines(description: Report) -> Iterator[str]:
    if "coefficients" not in description:
        return
    inference = description.get("least_squares", {})
    yield ""
    yield _heading(description)
    if "features" in inference:
        yield from _least_squares_lines(inference, description.get("effects", {}))
    else:
        yield from _function_lines(description)
    if "omitted" in inference:
        yield f"  No standard errors, since {inference['omitted']}"
    if "effects" in description and len(description["coefficients"]) == 1:
        outcome = "decision value" if "classes" in description else "prediction"
        yield EFFECT.format("logarithm" if description.get("log_target") else outcome)


def _heading(description: Report) -> str:
    of = " of the logarithm," if description.get("log_target") else ""
    has_dates = any(column["kind"] == "date" for column in description.get("columns", ()))
    unit = "each column's own unit" + (" (for dates, a day)" if has_dates else "")
    order = "largest effect" if "effects" in description else "strongest"
    return f"Coefficients{of} in {unit}, {order} first"


def _table(header: list[list[str]], rows: list[list[str]]) -> list[str]:
    return shortened(
        rows, "coefficients", lambda shown: aligned([*header, *shown]), SHOWN_COEFFICIENTS
    )


def _function_lines(description: Report) -> Iterator[str]:
    functions = description["coefficients"]
    titles = list(functions)[:SHOWN_OUTPUTS]
    shown = [functions[title] for title in titles]
    digits = 7 if len(shown) == 1 else 4
    names = list(shown[0]["features"])
    header = [
        ["", *(titles if titles != ["value"] else ["coefficient"])],
        ["(intercept)", *(f"{function['intercept']: .{digits}g}" for function in shown)],
    ]
    rows = [[name, *(f"{f['features'][name]: .{digits}g}" for f in shown)] for name in names]
    if "effects" in description and len(shown) == 1:
        header[0].append("effect")
        header[1].append("")
        for row in rows:
            row.append(f"{description['effects'][row[0]]:.4g}")
    yield from _table(header, rows)
    if zeros := description["encoded_columns"] - len(names):
        yield f"  {zeros:,} more {'is' if zeros == 1 else 'are'} zero"
    if len(functions) > SHOWN_OUTPUTS:
        yield f"  … and {len(functions) - SHOWN_OUTPUTS:,} more functions; --json lists all."


def _estimate(term: Report) -> list[str]:
    value = term["coefficient"]
    error = term["standard_error"]
    if math.isnan(error):
        return [f"{value: .7g}", "undetermined", ""]
    return [f"{value: .7g}", f"{error:.4g}", f"{value / error: .3g}" if error else ""]


def _least_squares_lines(inference: Report, effects: dict[str, float]) -> Iterator[str]:
    features = inference["features"]
    header = [["", "coefficient", "std. error", "t", "effect" if effects else ""]]
    if inference["intercept"] is not None:
        header.append(["(intercept)", *_estimate(inference["intercept"]), ""])
    rows = [
        [name, *_estimate(features[name]), f"{effects.get(name, 0):.4g}" if effects else ""]
        for name in sorted(features, key=lambda name: -effects.get(name, 0))
    ]
    yield from _table(header, rows)
    if inference["baselines"]:
        yield f"  Categories are against the commonest: {listed(inference['baselines'])}"
    if any(math.isnan(term["standard_error"]) for term in features.values()):
        yield "  undetermined: other columns can stand in for it; leave one out with --ignore"
    yield (
        f"  Residual standard deviation {inference['residual_std']:.5g}, "
        f"on {inference['residual_df']:,.0f} degrees of freedom"
    )
