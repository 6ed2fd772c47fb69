"""What each constructor parameter may be, checked when `fit` is called."""

import functools
import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator

from dualfit.estimators.pairing import with_matched_rows
from dualfit.runtime.device import on_users_device
from dualfit.runtime.threads import interruptibly, is_large

Method = TypeVar("Method", bound=Callable[..., Any])


class InvalidParameterError(ValueError, TypeError):
    """Both kinds, as scikit-learn's is, so that ported programs catch it."""


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], object]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.description} or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
        )


def _is_a(value: object, usual: type, kind: type) -> bool:
    return type(value) is usual or isinstance(value, kind)  # abstract classes are slow to test


def number(low: float, high: float, brackets: str) -> Rule:
    """Accept a number in an interval with these `brackets`, such as "(]"."""

    def accepts(value: float) -> bool:
        return _is_a(value, float, Real) and (
            low < value < high
            or (value == low and brackets[0] == "[")
            or (value == high and brackets[1] == "]")
        )

    return Rule(f"a number in the range {brackets[0]}{low}, {high}{brackets[1]}", accepts)


def integer(least: int) -> Rule:
    return Rule(
        f"an integer of at least {least}",
        lambda value: _is_a(value, int, Integral) and value >= least,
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


def _are_non_negative(values: object) -> bool:
    try:
        array = np.asarray(values)
    except ValueError:
        return False
    is_numeric = array.dtype.kind in "fiu" and array.ndim == 1 and array.size > 0
    return is_numeric and bool(((array >= 0) & (array < math.inf)).all())


NON_NEGATIVES = Rule("a list of finite, non-negative numbers", _are_non_negative)
POSITIVES = Rule(
    "a list of finite, positive numbers", lambda v: _are_non_negative(v) and min(v) > 0
)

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
    "scoring": NONE | CALLABLE | Rule("a scorer's name", lambda value: isinstance(value, str)),
    "verbose": BOOLEAN | integer(0),
    "warm_start": BOOLEAN,
    "fit_intercept": BOOLEAN,
    "copy_X": BOOLEAN,
    "store_training_state": BOOLEAN,
    "positive": BOOLEAN,
    "device": one_of("cpu", "cuda"),
    "landmarks": NONE
    | Rule("a positive whole number", lambda m: not BOOLEAN.accepts(m) and integer(1).accepts(m)),
}


def check_value(owner: str, name: str, value: object, rule: Rule) -> None:
    if not rule.accepts(value):
        raise InvalidParameterError(
            f"The {name!r} parameter of {owner} must be {rule.description}. Got {value!r} instead."
        )


def _may_be_long(estimator: BaseEstimator, X: object) -> bool:
    """Tell whether one call within the fit might be long."""
    sides = [side for side in getattr(X, "shape", ()) if isinstance(side, int)] or [0]
    rows = sides[0]
    columns = rows if hasattr(estimator, "kernel") else sides[-1]  # a kernel matrix is square
    return is_large(rows, columns)


def fitting(rules: Mapping[str, Rule]) -> Callable[[Method], Method]:
    """Decorate `fit`, so that it checks those of the `rules` that the estimator has.

    If the fit then fails or is interrupted, the estimator stays as it was.
    """

    def decorate(fit: Method) -> Method:
        @functools.wraps(fit)
        def guarded(self: BaseEstimator, *arguments: object, **keywords: object) -> BaseEstimator:
            for name, value in vars(self).items():
                if name in rules:
                    check_value(type(self).__name__, name, value, rules[name])
            settings = get_config()
            draft = object.__new__(type(self))
            vars(draft).update(vars(self))
            vars(draft).pop("_keeps_state", None)  # it was true of the last fit

            def work() -> None:
                # scikit-learn's settings belong to a thread, and this may be another one.
                with config_context(**settings) if get_config() != settings else nullcontext():
                    fit(draft, *arguments, **keywords)

            X = arguments[0] if arguments else keywords.get("X")
            with on_users_device(getattr(self, "device", "cpu")):
                interruptibly(work, _may_be_long(self, X))
            self.__dict__ = vars(draft)
            return self

        vars(guarded)["rules"] = rules
        return cast(Method, with_matched_rows(guarded))

    return decorate
