"""Solve many tiny problems in one compiled call, since Python's share of each would dominate.

This is the short way through `iterates.py`: step, polish, measure. A problem that the judge is
not content with is handed back.
"""

import numpy as np

from dualfit.kernels.matrix import Source
from dualfit.linalg.vectors import dot
from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.jit import jit, leaf
from dualfit.runtime.lanes import width
from dualfit.solvers.svm.certificate import certify_together, is_reproducible, judge_each
from dualfit.solvers.svm.gap import (
    Terms,
    add_terms,
    best_bias,
    kernel_optimality,
    kernel_value_error,
)
from dualfit.solvers.svm.problem import Problem, Settings
from dualfit.solvers.svm.smo.block import (
    POLISHED_SIZE,
    STEPS_PER_VARIABLE,
    BlockSolver,
    polish,
    rounding_floor,
)
from dualfit.solvers.svm.smo.newton import Room
from dualfit.solvers.svm.smo.steps import MAY_RISE, Block, compute_rows, synchronise, take_steps

NAME = "bundled_smo"
FEWEST_BUNDLED = 3  # fewer do not repay the arrays that a bundle sets up
BUNDLE_WORK = 3e8  # multiply-adds: some 10 ms
STEP_WORK = 200  # the most that SMO and Newton add to the work of each kernel value
PROBLEM_WORK = 1e5  # of setting one up
EAGER_SIZE = 100  # with so few variables, computing all kernel rows beats choosing some

_polish = leaf(polish)


def bundles(sizes: Array, entry_work: float) -> list[range]:
    """Group tiny problems into runs. Every other problem stands alone."""
    work = sizes**2 * (entry_work + STEP_WORK) + PROBLEM_WORK
    alone = (sizes > POLISHED_SIZE) | (work > BUNDLE_WORK) | (len(sizes) < FEWEST_BUNDLED)
    bundle = np.minimum(work, BUNDLE_WORK).cumsum() // BUNDLE_WORK
    cuts = (alone[1:] | alone[:-1] | (bundle[1:] != bundle[:-1])).nonzero()[0] + 1
    return list(map(range, [0, *cuts.tolist()], [*cuts.tolist(), len(sizes)]))


def solve(
    block: BlockSolver,
    problems: Problem,
    settings: Settings,
    beta: Array,
    residual: Array,
    bias: Array,
    steps: Array,
) -> tuple[Certificate, list[int]]:
    """Fill in the solutions. Return the certificate of those solved, and the others' numbers."""
    kernel = block.kernel
    size = min(len(beta), POLISHED_SIZE)
    roundings, norms = np.empty((2, len(bias)))
    _solve_each(
        problems,
        (kernel.diagonal[problems.rows], kernel.magnitudes),
        settings.tol * settings.first_scale,
        (beta, residual, bias, steps, roundings, norms),
        block.source,
        block.room,
        (block.memory, block.batch, np.empty((4, size)), np.empty((2, size + 1), np.int64)),
    )
    value_errors = kernel_value_error(roundings, norms, settings)
    table = np.empty((len(Terms._fields), len(bias)))
    _measure_each(
        problems, beta, residual, bias, value_errors, table, np.empty(bias.shape[1] + 1, int)
    )
    # Each number of these records is an array, with an entry for each problem.
    states = kernel_optimality(Terms(*table), bias, roundings, value_errors)  # type: ignore[arg-type]
    verdicts = judge_each(states, settings)
    solved = np.asarray(verdicts.is_within & verdicts.has_margin)
    solved &= is_reproducible(states, settings)
    return certify_together(states, verdicts, steps, solved, NAME), (~solved).nonzero()[0].tolist()


@leaf
def _part(problems: Problem, k: int, groups: Array) -> tuple[Problem, slice]:
    """Return problem k, whose own edges go into `groups`, and where its variables lie."""
    n_groups = len(groups) - 1
    first = problems.groups[k * n_groups]
    for group in range(n_groups + 1):
        groups[group] = problems.groups[k * n_groups + group] - first
    span = slice(first, first + groups[n_groups])
    rows, target, lower, upper, start, _ = problems
    return Problem(rows[span], target[span], lower[span], upper[span], start[span], groups), span


@jit
def _measure_each(
    problems: Problem,
    beta: Array,
    residual: Array,
    bias: Array,
    value_errors: Array,
    table: Array,
    groups: Array,
) -> None:
    for k in range(len(bias)):
        problem, span = _part(problems, k, groups)
        terms = add_terms(problem, beta[span], residual[span], bias[k], value_errors[k], beta[:0])
        for field in range(len(terms)):
            table[field, k] = terms[field]


@jit
def _solve_each(
    problems: Problem,
    kernel: tuple[Array, Array],
    tol: float,
    results: tuple[Array, Array, Array, Array, Array, Array],
    source: Source,
    room: Room,
    workspace: tuple[Array, Array, Array, Array],
) -> None:
    diagonal, magnitudes = kernel
    betas, residuals, bias, steps, roundings, norms = results
    memory, batch, floats, integers = workspace
    n_groups = bias.shape[1]
    for k in range(len(bias)):
        (rows, target, lower, upper, _, groups), span = _part(
            problems, k, integers[0][: n_groups + 1]
        )
        n = len(rows)
        beta = betas[span]
        slots = integers[1][:n]
        zero = floats[3][:n]
        is_eager = n <= EAGER_SIZE or dot(beta, beta) > 0  # a start's residual needs its rows
        for i in range(n):
            slots[i] = i if is_eager else -1
            zero[i] = 0.0
        for panel in range(len(source.scratch.packed)):
            source.scratch.packed[panel] = False
        problem = Problem(rows, target, lower, upper, zero, groups)
        residual = residuals[span]
        length = n + -n % width(memory)
        lines = MAY_RISE + 2 * n_groups
        table = memory[: (lines + n) * length].reshape(lines + n, length)
        gram = table[lines:]
        work = table[:lines]
        block = Block(problem, target, diagonal[span], beta, residual, gram, slots, work, batch)
        if is_eager:
            compute_rows(block, source, rows, slots)
        synchronise(block)

        most_steps = STEPS_PER_VARIABLE * n
        steps[k], _ = take_steps(block, source, tol, most_steps, n + 1)
        synchronise(block)
        steps[k] += _polish(block, source, room, most_steps)
        best_bias(problem, beta, residual, bias[k], floats)
        roundings[k] = rounding_floor(magnitudes, rows, beta)
        norms[k] = dot(beta, target) - dot(beta, residual)
