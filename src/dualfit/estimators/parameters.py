"""What each constructor parameter may be, checked when `fit` is called."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class InvalidParameterError(ValueError, TypeError):
    """Both kinds, as scikit-learn's is, so that ported programs catch it."""


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], Any]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.description} or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
        )


def number(low: float, high: float, brackets: str) -> Rule:
    """A number in an interval with these `brackets`, such as "(]"."""

    def accepts(value: Any) -> Any:
        return isinstance(value, float | int | Real) and (
            low < value < high
            or (value == low and brackets[0] == "[")
            or (value == high and brackets[1] == "]")
        )

    return Rule(f"a number in the range {brackets[0]}{low}, {high}{brackets[1]}", accepts)


def integer(least: int) -> Rule:
    return Rule(
        f"an integer of at least {least}",
        lambda value: isinstance(value, int | Integral) and value >= least,
    )


def one_of(*options: str) -> Rule:
    return Rule(
        "one of " + ", ".join(map(repr, options)),
        lambda value: isinstance(value, str) and value in options,
    )


NONE = Rule("None", lambda value: value is None)
BOOLEAN = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
CALLABLE = Rule("a callable", callable)
FINITE = number(-math.inf, math.inf, "()")
POSITIVE = number(0, math.inf, "()")
NON_NEGATIVE = number(0, math.inf, "[)")

#: Parameters that mean the same on every estimator.
COMMON = {
    "class_weight": NONE
    | one_of("balanced")
    | Rule("a dict", lambda value: isinstance(value, Mapping)),
    "n_jobs": NONE
    | Rule("an integer other than 0", lambda value: isinstance(value, Integral) and value != 0),
    "random_state": NONE
    | integer(0)
    | Rule("a RandomState", lambda value: isinstance(value, np.random.RandomState)),
    "time_limit": NONE | number(0, math.inf, "(]"),
    "verbose": BOOLEAN | integer(0),
    "warm_start": BOOLEAN,
    "fit_intercept": BOOLEAN,
    "copy_X": BOOLEAN,
    "positive": BOOLEAN,
    "device": one_of("cpu"),
}


def check_value(owner: str, name: str, value: Any, rule: Rule) -> None:
    if not rule.accepts(value):
        raise InvalidParameterError(
            f"The {name!r} parameter of {owner} must be {rule.description}. Got {value!r} instead."
        )


def check_parameters(estimator: Any, rules: Mapping[str, Rule]) -> None:
    """Check those of `rules` that the estimator has."""
    values, owner = vars(estimator), type(estimator).__name__
    for name, rule in rules.items():
        if name in values:
            check_value(owner, name, values[name], rule)
