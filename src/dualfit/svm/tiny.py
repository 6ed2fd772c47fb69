"""Solve many tiny problems in one compiled call, since Python's share of each would dominate.

This is the short way through `solver.py`: step, polish, certify. A problem that needs more is
handed back.
"""

import numpy as np

from dualfit.kernels.matrix import Source
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.jit import jit, leaf
from dualfit.runtime.lanes import width
from dualfit.svm.block import POLISHED_SIZE, STEPS_PER_VARIABLE, BlockSolver, polish, rounding_floor
from dualfit.svm.gap import conditions, least_gap
from dualfit.svm.newton import Room
from dualfit.svm.problem import Problem, Settings
from dualfit.svm.smo import MAY_RISE, Block, compute_rows, synchronise, take_steps
from dualfit.svm.tolerance import LEAST_MARGIN

FEWEST_BUNDLED = 3
BUNDLE_WORK = 3e8  # multiply-adds: some 10 ms
STEP_WORK = 200  # the most that SMO and Newton add to the work of each kernel value
PROBLEM_WORK = 1e5
VIOLATION, DUAL, GAP, FLOOR = range(4)

_polish = leaf(polish)


def bundles(sizes: Array, entry_work: float) -> list[range]:
    """Runs of tiny problems; every other problem stands alone."""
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
    kernel, size = block.kernel, min(len(beta), POLISHED_SIZE)
    report = np.zeros((4, len(bias)))
    _solve_each(
        problems,
        (kernel.diagonal[problems.rows], kernel.magnitudes),
        settings.tol * settings.first_scale,
        (beta, residual, bias, steps, report),
        block.source,
        block.room,
        (block.memory, block.batch, np.empty((4, size)), np.empty((2, size + 1), np.int64)),
    )
    scale = settings.scale(bias) if callable(settings.scale) else settings.scale
    solved = np.maximum(report[VIOLATION], report[FLOOR]) <= settings.tol * scale
    if callable(settings.scale):
        solved &= scale > LEAST_MARGIN / EPS * report[FLOOR]
    solved &= report[GAP] <= settings.tol * abs(report[DUAL])
    dual, gap = report[[DUAL, GAP]][:, solved].sum(axis=1).tolist()
    violation = float((report[VIOLATION] / np.where(solved, scale, np.inf)).max())
    certificate = Certificate(dual + gap, dual, gap, violation, True, int(steps[solved].sum()))
    return certificate, (~solved).nonzero()[0].tolist()


@jit
def _solve_each(
    problems: Problem,
    kernel: tuple[Array, Array],
    tol: float,
    results: tuple[Array, Array, Array, Array, Array],
    source: Source,
    room: Room,
    workspace: tuple[Array, Array, Array, Array],
) -> None:
    diagonal, magnitudes = kernel
    betas, residuals, bias, steps, report = results
    memory, batch, floats, integers = workspace
    n_groups = bias.shape[1]
    for k in range(len(bias)):
        first, last = problems.groups[k * n_groups], problems.groups[(k + 1) * n_groups]
        span, n = slice(first, last), last - first
        groups, slots = integers[0][: n_groups + 1], integers[1][:n]
        for group in range(n_groups + 1):
            groups[group] = problems.groups[k * n_groups + group] - first
        rows, target, zero = problems.rows[span], problems.target[span], floats[3][:n]
        lower, upper, beta = problems.lower[span], problems.upper[span], betas[span]
        for i in range(n):
            slots[i], zero[i] = i, 0.0
        for panel in range(len(source.scratch.packed)):
            source.scratch.packed[panel] = False
        problem, residual = Problem(rows, target, lower, upper, zero, groups), residuals[span]
        length, lines = n + -n % width(memory), MAY_RISE + 2 * n_groups
        table = memory[: (lines + n) * length].reshape(lines + n, length)
        gram, work = table[lines:], table[:lines]
        block = Block(problem, target, diagonal[span], beta, residual, gram, slots, work, batch)
        compute_rows(block, source, rows, slots)
        synchronise(block)

        most_steps = STEPS_PER_VARIABLE * n
        steps[k], _ = take_steps(block, source, tol, most_steps, n + 1)
        synchronise(block)
        steps[k] += _polish(block, source, room, most_steps)
        violation, dual, q = conditions(problem, beta, residual, bias[k])
        gap = least_gap(problem, beta, residual, max(q, 0.0), 0.0, floats)
        report[VIOLATION, k], report[DUAL, k], report[GAP, k] = violation, dual, gap
        report[FLOOR, k] = rounding_floor(magnitudes, rows, beta)
