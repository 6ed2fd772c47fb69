"""The loop that runs every plan, on methods that yield scripted iterates."""

import math

import pytest

from dualfit.runtime.budget import Budget
from dualfit.runtime.cost import Cost
from dualfit.runtime.monitor import Monitor
from dualfit.runtime.status import Status, worst
from dualfit.solvers.loop import Iterate, Method, solve


class Scripted(Method):
    """Each model is its own error, and zero is certified."""

    patience = 2

    def __init__(self, name, errors, stop=None, cost=None):
        self.name, self.errors, self.stop, self._cost = name, errors, stop, cost or Cost()
        self.guesses = []

    def cost(self, problem):
        return self._cost

    def iterates(self, problem, budget, guess):
        self.guesses.append(guess)
        for error in self.errors:
            yield Iterate(error, error == 0, error, (error,), self.stop)


def test_the_first_certified_model_ends_the_plan():
    spare = Scripted("spare", [0])
    outcome = solve(None, [Scripted("first", [3, 0, 5]), spare], Budget())
    assert outcome == (0, Status.CONVERGED, "first")
    assert spare.guesses == []


def test_a_stalled_method_hands_its_best_model_to_the_next():
    second = Scripted("second", [4])
    outcome = solve(None, [Scripted("first", [3, 1, 2, 2, 0]), second], Budget())
    assert second.guesses == [1]
    assert outcome == (1, Status.STALLED, "first")


def test_a_method_that_does_not_apply_or_fit_in_memory_is_passed_over():
    plan = [Scripted("a", []), Scripted("b", [0], cost=Cost(memory=1e18)), Scripted("c", [0])]
    assert solve(None, plan, Budget()).method == "c"


def test_the_users_limit_on_steps_allows_no_fallback():
    plan = [Scripted("first", [3, 0], Status.STEP_LIMIT), Scripted("second", [0])]
    assert solve(None, plan, Budget()) == (3, Status.STEP_LIMIT, "first")


@pytest.mark.parametrize(
    ("errors", "outcome"),
    [([3], (3, Status.STALLED, "final")), ([], (0, Status.CONVERGED, "spare"))],
)
def test_a_final_method_has_a_fallback_only_if_it_does_not_apply(errors, outcome):
    final = Scripted("final", errors)
    final.is_final = True
    assert solve(None, [final, Scripted("spare", [0])], Budget()) == outcome


def test_a_call_that_would_outlast_the_deadline_is_not_started():
    plan = [Scripted("long", [0], cost=Cost(longest_call=1e18)), Scripted("short", [2])]
    assert solve(None, plan, Budget(100)) == (2, Status.TIME_LIMIT, "short")


def test_a_deadline_ends_the_plan_with_a_model():
    plan = [Scripted("first", [3, 0]), Scripted("second", [0])]
    assert solve(None, plan, Budget(0)) == (3, Status.TIME_LIMIT, "first")


@pytest.mark.parametrize("merits", [[math.nan, 2], [2, math.nan]])
def test_a_measured_model_beats_one_that_is_not(merits):
    assert solve(None, [Scripted("only", merits)], Budget()).model == 2


def test_progress_is_a_reduction_of_any_error():
    monitor = Monitor(Budget(), patience=1, reduction=0.5, most_steps=10)
    assert [monitor.check(8, 8), monitor.check(8, 3)] == [None, None]
    assert monitor.check(5, 2) is Status.STALLED
    monitor.reset()
    assert monitor.check(5, 2) is None
    assert monitor.check(1, 1, steps=10) is Status.STEP_LIMIT


def test_a_fit_is_as_bad_as_its_worst_part():
    assert worst([Status.CONVERGED, Status.TIME_LIMIT, Status.STALLED]) is Status.TIME_LIMIT
