"""Newton's method on the free variables of a block: the cure for SMO's slow zigzag.

With the bounded variables held, the best change d of the free ones solves K d = r, less a
multiplier for each equality. Write K + δ = LLᵀ and z = L⁻¹r. Each equality aᵀd = 0 then says that
Lᵀd is orthogonal to L⁻¹a, so d = L⁻ᵀ(z, projected off those normals). When d runs into a bound,
that variable's "stay put" becomes one more equality, and the factor is reused.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.linalg.vectors import backward, dot, forward, subtract
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.solvers.svm.smo.steps import SNAP, Block

MOST_FREE = 1024  # one factorisation then takes about 50 ms
MOST_WORK = 4e8  # multiply-adds spent on bounds before returning
RIDGE = 4 * EPS  # δ, per variable and relative to Kᵢᵢ: just enough to outweigh rounding


class Room(NamedTuple):
    """Memory for Newton steps."""

    free: Array
    factor: Array
    normals: Array
    vectors: Array

    @classmethod
    def for_blocks(cls, capacity: int) -> "Room":
        size = min(capacity, MOST_FREE)
        memory = np.empty((2 * size + 6, size | 1))  # an odd stride spreads rows over the cache
        return cls(np.empty(size, np.int64), memory[:size], memory[size:-3], memory[-3:])


@leaf
def _find_free(block: Block, free: Array, turn: int) -> int:
    """List the free variables whose rows are known. Of too many, each `turn` takes others."""
    problem = block.problem
    n = len(block.beta)
    count = integer(0)
    for k in range(n):
        i = (k + turn) % n
        if count < len(free) and block.slots[i] >= 0:
            free[count] = i
            count += problem.lower[i] < block.beta[i] < problem.upper[i]
    return count


@leaf
def _factorise(block: Block, free: Array, factor: Array) -> int:
    """Factor by Cholesky, row by row. Variables that would make K indefinite leave `free`.

    Since Σd = 0, adding a constant to K changes nothing; it keeps a row near the origin from
    making the factor needlessly ill-conditioned.
    """
    count = integer(0)
    typical = 0.0
    for i in free:
        typical += abs(block.diagonal[i]) / len(free)
    for i in free:
        row = factor[count]
        kernel_row = block.gram[block.slots[i]]
        for k in range(count):
            row[k] = kernel_row[free[k]] + typical
        forward(factor, row, integer(0), count)
        ridge = RIDGE * len(free) * (abs(kernel_row[i]) + typical)
        pivot = kernel_row[i] + typical + ridge - dot(row[:count], row)
        if pivot > ridge / 4:
            row[count] = math.sqrt(pivot)
            free[count] = i
            count += 1
    return count


@leaf
def _constrain(factor: Array, normals: Array, used: int, start: int, count: int, z: Array) -> int:
    """Turn the equality in `normals[used]` into one more orthonormal normal; project z off it."""
    normal = normals[used][:count]
    forward(factor, normal, start, count)
    before = dot(normal, normal)
    for _ in range(2):  # Gram-Schmidt is accurate the second time
        for k in range(used):
            subtract(normal, dot(normal, normals[k]), normals[k])
    after = dot(normal, normal)
    if not after > (count * EPS) ** 2 * before:
        return used
    for k in range(count):
        normal[k] /= math.sqrt(after)
    subtract(z[:count], dot(normal, z), normal)
    return used + 1


@leaf
def _centre(block: Block, free: Array, moved: Array, x: Array) -> None:
    """Make x sum to zero in each group, and vanish for the variables that reached a bound."""
    problem = block.problem
    for group in range(len(problem.groups) - 1):
        total = 0.0
        members = 0
        for sweep in range(2):
            for k in range(len(free)):
                if not problem.groups[group] <= free[k] < problem.groups[group + 1]:
                    continue
                if not problem.lower[free[k]] < moved[k] < problem.upper[free[k]]:
                    x[k] = 0.0
                elif sweep == 0:
                    total = total + x[k]
                    members = members + 1
                else:
                    x[k] -= total / members


@leaf
def _improves(block: Block, free: Array, moved: Array, change: Array) -> bool:
    """Tell whether rᵀd − ½dᵀKd > 0, for the true K."""
    gain = 0.0
    for k in range(len(free)):
        change[k] = moved[k] - block.beta[free[k]]
    for k in range(len(free)):
        row = block.gram[block.slots[free[k]]]
        product = 0.0
        for other in range(len(free)):
            product += row[free[other]] * change[other]
        gain += change[k] * (block.residual[free[k]] - product / 2)
    return gain > 0


@jit
def newton_step(block: Block, room: Room, turn: int) -> int:
    """Improve `block.beta`, and count the free variables. The caller updates the residual."""
    problem = block.problem
    factor = room.factor
    normals = room.normals
    z = room.vectors[0]
    direction = room.vectors[1]
    moved = room.vectors[2]
    free = room.free[: _find_free(block, room.free, turn)]
    count = _factorise(block, free, factor)
    free = free[:count]
    used = integer(0)
    zero = integer(0)
    for k in range(count):
        z[k] = block.residual[free[k]]
        moved[k] = block.beta[free[k]]
    _centre(block, free, moved, z)
    forward(factor, z, zero, count)
    for group in range(len(problem.groups) - 1):
        for k in range(count):
            normals[used, k] = problem.groups[group] <= free[k] < problem.groups[group + 1]
        used = _constrain(factor, normals, used, zero, count, z)

    for bounds_met in range(count - used):
        if 2 * bounds_met * count * count > MOST_WORK:
            break
        for k in range(count):
            direction[k] = z[k]
        backward(factor, direction, count)
        _centre(block, free, moved, direction)
        length = 1.0
        blocking = -1
        bound = 0.0
        for k in range(count):
            ahead = problem.upper[free[k]] if direction[k] > 0 else problem.lower[free[k]]
            if direction[k] != 0 and (ahead - moved[k]) / direction[k] < length:
                length = (ahead - moved[k]) / direction[k]
                blocking = k
                bound = ahead
        for k in range(count):
            value = moved[k] + length * direction[k]
            low = problem.lower[free[k]]
            high = problem.upper[free[k]]
            near = SNAP * abs(block.beta[free[k]])
            snapped = high if value > high - near else value
            moved[k] = low if value < low + near else snapped
            z[k] *= 1 - length
            normals[used, k] = k == blocking
        if blocking < 0:
            break
        moved[blocking] = bound
        used = _constrain(factor, normals, used, blocking, count, z)

    if _improves(block, free, moved, direction):
        for k in range(count):
            block.beta[free[k]] = moved[k]
    return count
