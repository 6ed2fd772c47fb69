"""The one loop behind every fit: it runs the methods of a plan until a model is certified.

A family's `plan` lists methods in order. A method yields models, each with the verdict of the
family's judge. The loop stops, detects stalls, keeps the best model, and falls back on the next
method. It knows nothing of the problem or of the models.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from dualfit.runtime import memory
from dualfit.runtime.budget import Budget
from dualfit.runtime.cost import Cost
from dualfit.runtime.monitor import Monitor
from dualfit.runtime.status import Status

Problem = TypeVar("Problem")
Model = TypeVar("Model")


class Iterate(NamedTuple, Generic[Model]):
    """A model that its method will not change again, with what the judge says of it."""

    model: Model
    is_certified: bool
    merit: float  # of models that fall short, the one with the least is kept
    errors: tuple[float, ...] = ()  # the method has stalled once none of these falls
    stop: Status | None = None  # the method's own reason to end, such as the limit on its steps
    finder: str = ""  # if the method has a plan of its own, the one in that which found the model


class Method(ABC, Generic[Problem, Model]):
    """One algorithm. Its docstring names it, and says when it wins."""

    name: str  # as `Certificate.method` gives it
    #: It has stalled after so many iterates in a row whose errors fell by less than this factor.
    patience: float = math.inf
    reduction: float = 1.0
    #: Whether its models are as good as float64 allows, so that no fallback follows them.
    is_final: bool = False

    def cost(self, problem: Problem) -> Cost:
        """Estimate the whole of its work. By default, it is always affordable."""
        return Cost()

    @abstractmethod
    def iterates(
        self, problem: Problem, budget: Budget, guess: Model | None
    ) -> Iterator[Iterate[Model]]:
        """Yield ever better models. The `guess` is the best of the methods before this one.

        Returning hands over to the next method, and yielding nothing means that it does not apply.
        """


class Outcome(NamedTuple, Generic[Model]):
    """The best model, why the loop ended, and the name of the method that found the model."""

    model: Model
    status: Status
    method: str


def solve(
    problem: Problem, plan: Iterable[Method[Problem, Model]], budget: Budget
) -> Outcome[Model]:
    """Run the `plan`, which must hold a method that is always affordable and always yields."""
    best: Iterate[Model] | None = None
    finder = ""
    status = Status.STALLED
    is_short_of_time = False
    is_settled = False
    for method in plan:
        cost = method.cost(problem)
        if cost.memory and not memory.fits(cost.memory):
            continue
        if not budget.affords(cost.longest_call):
            is_short_of_time = True
            continue
        monitor = Monitor(budget, method.patience, method.reduction)
        status = Status.STALLED
        for iterate in method.iterates(problem, budget, None if best is None else best.model):
            if iterate.is_certified:
                return Outcome(iterate.model, Status.CONVERGED, iterate.finder or method.name)
            if best is None or iterate.merit <= best.merit or math.isnan(best.merit):
                best = iterate
                finder = iterate.finder or method.name
            is_settled = method.is_final
            if stop := iterate.stop or monitor.check(*iterate.errors):
                status = stop
                break
        if status.is_limit or is_settled:
            break
    assert best is not None, "No method of the plan gave a model."
    if status is Status.STALLED and (is_short_of_time or budget.expired()):
        status = Status.TIME_LIMIT
    return Outcome(best.model, status, finder)
